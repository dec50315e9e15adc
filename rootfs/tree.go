package rootfs

import (
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/waxvm/waxvm/rootfs/internal/ext4"
)

const (
	maxEntries  = 2_000_000
	maxExtras   = 256 << 20 // bytes of link targets and extended attributes, which stay in memory
	maxPath     = 4095
	maxSymlinks = 40 // followed in one path, as in Linux
)

var (
	errTooMany     = fmt.Errorf("there are more than the limit of %d entries", maxEntries)
	errNoDirectory = errors.New("not a directory")
)

// A tree is the disk's directory tree, as the entries so far have shaped it.
type tree struct {
	root    *ext4.Inode
	entries int
	extras  int
	layer   *layer // nil unless the entries come in layers
}

// A slot is a name in a directory. The root's name is ".".
type slot struct {
	dir  *ext4.Inode
	name string
}

func (s slot) inode() *ext4.Inode {
	if s.name == "." {
		return s.dir
	}
	return s.dir.Children[s.name]
}

func newTree() *tree { return &tree{root: impliedDirectory()} }

// impliedDirectory stands for a directory that has no entry of its own.
func impliedDirectory() *ext4.Inode {
	return &ext4.Inode{Type: ext4.Directory, Perm: 0o755, ModTime: time.Unix(0, 0), Children: map[string]*ext4.Inode{}}
}

// put places n at name, replacing what was there. When a directory replaces a directory, it keeps the old one's
// children.
func (t *tree) put(name string, n *ext4.Inode) error {
	at, err := t.locate(name, true)
	if err != nil {
		return err
	}
	if old := at.inode(); old != nil && old.Type == ext4.Directory && n.Type == ext4.Directory {
		n.Children = old.Children
		*old = *n
		t.noteWritten(at)
		return t.count()
	}
	if at.name == "." {
		return errors.New("the root must be a directory")
	}
	return t.attach(at, n)
}

// link makes name a hard link to the file now at target.
func (t *tree) link(name, target string) error {
	at, err := t.locate(target, false)
	if err != nil && !errors.Is(err, errNoDirectory) {
		return fmt.Errorf("hard link to %.256q: %w", target, err)
	}
	if err != nil || at.inode() == nil || at.inode().Type == ext4.Directory {
		return fmt.Errorf("hard link to %.256q: no such file comes before it", target)
	}
	return t.put(name, at.inode())
}

// find returns the inode at name, following symbolic links. It returns nil if there is none.
func (t *tree) find(name string) *ext4.Inode {
	for range maxSymlinks {
		at, err := t.locate(name, false)
		if err != nil {
			return nil
		}
		n := at.inode()
		if n == nil || n.Type != ext4.Symlink {
			return n
		}
		name = path.Join(path.Dir(name), n.Target)
	}
	return nil
}

// locate returns the slot for name. If write is set, it creates missing parent directories.
func (t *tree) locate(name string, write bool) (slot, error) {
	name = path.Clean(strings.TrimLeft(name, "/"))
	if name == ".." || strings.HasPrefix(name, "../") {
		return slot{}, errors.New("the path climbs out of the root")
	}
	if len(name) > maxPath {
		return slot{}, fmt.Errorf("the path is longer than the limit of %d bytes", maxPath)
	}
	parents, base := path.Split(name)
	trail, err := t.walk(parents, write)
	if err != nil {
		return slot{}, err
	}
	if write {
		t.noteWritten(trail...)
	}
	return slot{trail[len(trail)-1].inode(), base}, nil
}

// walk returns the directories from the root down to a path. It follows
// symbolic links as the guest would, so no link leads out of the tree.
func (t *tree) walk(rest string, create bool) ([]slot, error) {
	trail := append(make([]slot, 0, 16), slot{t.root, "."})
	for followed := 0; rest != ""; {
		at := slot{dir: trail[len(trail)-1].inode()}
		at.name, rest, _ = strings.Cut(rest, "/")
		switch n := at.inode(); {
		case at.name == "" || at.name == ".":
		case at.name == "..":
			trail = trail[:max(1, len(trail)-1)]
		case n == nil && create:
			if err := t.attach(at, impliedDirectory()); err != nil {
				return nil, err
			}
			trail = append(trail, at)
		case n != nil && n.Type == ext4.Directory:
			trail = append(trail, at)
		case n == nil || n.Type != ext4.Symlink:
			return nil, fmt.Errorf("%q is %w", at.name, errNoDirectory)
		case followed == maxSymlinks:
			return nil, fmt.Errorf("the path leads through more than the limit of %d symbolic links", maxSymlinks)
		default:
			followed++
			rest = n.Target + "/" + rest
			if path.IsAbs(n.Target) {
				trail = trail[:1]
			}
		}
	}
	return trail, nil
}

func (t *tree) attach(at slot, n *ext4.Inode) error {
	if len(at.name) > ext4.MaxName {
		return fmt.Errorf("a name in the path is longer than the limit of %d bytes", ext4.MaxName)
	}
	at.dir.Children[strings.Clone(at.name)] = n // a slice would keep the whole path in memory
	t.noteWritten(at)
	return t.count()
}

func (t *tree) noteWritten(slots ...slot) {
	for _, at := range slots {
		if t.layer != nil && !t.layer.written[at] {
			t.layer.written[slot{at.dir, strings.Clone(at.name)}] = true
		}
	}
}

// countExtras adds a new inode's link target and attributes to the total, which maxExtras limits.
func (t *tree) countExtras(n *ext4.Inode) error {
	t.extras += len(n.Target) + n.XattrBytes()
	if t.extras > maxExtras {
		return errors.New("link targets and extended attributes together take more than the limit of 256 MiB")
	}
	return nil
}

// count adds one to the number of entries, which maxEntries limits.
func (t *tree) count() error {
	t.entries++
	if t.entries > maxEntries {
		return errTooMany
	}
	return nil
}
