//go:build linux

package layerdiff

import (
	"cmp"
	"errors"
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"
)

// A snapshot is the tenant's root at one moment.
type snapshot struct {
	*comparison
	store        store
	upper, image *layerDir
	index        index
	root         *file
	marks        marks
}

func (c *comparison) openSnapshot(path string, st store) (*snapshot, error) {
	s := &snapshot{comparison: c, store: st}
	var upperErr, imageErr, indexErr error
	s.upper, upperErr = openLayer(path + "/upper")
	s.image, imageErr = openLayer(c.request.Image)
	if s.index.dir, indexErr = openLayer(path + "/work/index"); errors.Is(indexErr, fs.ErrNotExist) {
		indexErr = nil // no overlay had been mounted yet
	}
	top, err := s.upper.stat(".")
	if err := cmp.Or(upperErr, imageErr, indexErr, err); err != nil {
		s.close()
		return nil, err
	}
	s.root = &file{entry: top, parent: &dir{snapshot: s, lower: s.image}}
	return s, nil
}

func (s *snapshot) close() {
	s.upper.close()
	s.image.close()
	s.index.dir.close()
}

// A dir is an open directory as the tenant sees it. A nil *dir has no entries.
type dir struct {
	snapshot     *snapshot
	upper, lower *layerDir
}

func (d *dir) close() {
	if d != nil {
		d.upper.close()
		d.lower.close()
	}
}

// A file is what the tenant sees at one path, of any type. It is valid while its parent is open. A nil *file is absent.
type file struct {
	*entry
	parent  *dir
	inImage bool // the entry is the image's, and not the snapshot's
}

func (f *file) is(kind uint32) bool { return f != nil && f.stat.Mode&unix.S_IFMT == kind }

// lookUp returns one of a directory's files, or nil.
func (d *dir) lookUp(name string) (*file, error) {
	if d == nil {
		return nil, nil
	}
	e, err := d.upper.stat(name)
	if e == nil && err == nil {
		e, err = d.lower.stat(name)
	}
	if e == nil || e.isWhiteout() {
		return nil, err
	}
	f := &file{entry: e, parent: d, inImage: e.in == d.lower}
	if f.inImage && !f.is(unix.S_IFDIR) && e.stat.Nlink > 1 {
		if copied, err := d.snapshot.index.copyOf(uint32(e.stat.Ino), d.snapshot.buffer(0)); err != nil {
			return nil, err
		} else if copied != nil {
			f.entry, f.inImage = copied, false
		}
	}
	return f, nil
}

// openDir returns nil if the file is not a directory.
func (f *file) openDir() (d *dir, err error) {
	if !f.is(unix.S_IFDIR) {
		return nil, nil
	}
	d = &dir{snapshot: f.parent.snapshot}
	if f.inImage {
		d.lower, err = f.in.open(f.name)
	} else if d.upper, err = f.in.open(f.name); err == nil {
		d.lower, err = f.openLower()
	}
	if err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

// openLower returns the image's directory that shows through a directory of the upper layer, or nil.
func (f *file) openLower() (*layerDir, error) {
	if opaque, err := f.overlayAttribute("opaque"); err != nil || opaque == "y" {
		return nil, err
	}
	redirect, err := f.overlayAttribute("redirect") // where the directory was before it was renamed
	if err != nil {
		return nil, err
	}
	if fromRoot, ok := strings.CutPrefix(redirect, "/"); ok {
		return f.parent.snapshot.image.open(fromRoot)
	}
	return f.parent.lower.open(cmp.Or(redirect, f.name))
}

func (f *file) overlayAttribute(name string) (string, error) {
	s := f.parent.snapshot
	value, err := f.attribute(s.overlayPrefix+name, s.buffer(0))
	return string(value), err
}

// An identity is the same for a file in both snapshots, whatever its paths are, and even if it has been copied from the image.
type identity struct {
	inode   uint64
	created uint64 // the generation, since an inode's number may be used again; zero for a file of the image
}

func (f *file) identity() (identity, error) {
	if f.inImage {
		return identity{inode: f.stat.Ino}, nil
	}
	if original, err := f.original(); err != nil || original != 0 {
		return identity{inode: original}, err
	}
	inode, err := f.parent.snapshot.store.Inode(f.stat.Ino)
	return identity{inode: f.stat.Ino, created: inode.Created}, err
}

// original returns the number of the image's inode from which a file of the upper layer was copied, or zero.
func (f *file) original() (uint64, error) {
	if f.is(unix.S_IFDIR) {
		lower, err := f.openLower()
		defer lower.close()
		return lower.number(), err
	}
	origin, err := f.overlayAttribute("origin")
	h, _ := parseHandle([]byte(origin))
	return uint64(h.inode), err
}
