package treecopy

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"syscall"

	"github.com/waxvm/waxvm/host/internal/guestfs"
	"github.com/waxvm/waxvm/host/internal/hosterr"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A tree is held in memory, so its size is limited.
const (
	maxDepth     = 256
	maxEntries   = 1_000_000
	maxPathBytes = 128 << 20 // of all paths together
)

// dirsInBatch is how many directories are listed at once. Their listings usually fit in one answer.
const dirsInBatch = 128

var (
	errTooLarge = fmt.Errorf("%w: a tree can be %d directories deep and have %d entries, with %d MiB of paths; copy an archive of it",
		hosterr.ErrExhausted, maxDepth, maxEntries, maxPathBytes>>20)
	errNotFileOrDir = fmt.Errorf("not a file or a directory: %w", syscall.EINVAL)
)

// A tree is the list of everything that a copy will write.
type tree struct {
	source source
	top    string // the path of the tree in source

	dirs         []*directory // parents come before their children
	files, links []*entry
	skipped      []skippedEntry

	entryCount, pathBytes int
}

type entry struct {
	name string // relative to the top
	info fs.FileInfo
}

type skippedEntry struct{ name, reason string }

// scan lists the file or directory at top, which info describes.
func scan(ctx context.Context, from source, top string, info fs.FileInfo, options Options) (*tree, error) {
	// A guest can make even Stat report a link. If the top of a copy were a link,
	// the next copy to the same target would follow it to a path of the guest's choosing.
	if !info.IsDir() && !info.Mode().IsRegular() {
		return nil, copyError(top, errNotFileOrDir)
	}
	exclude, err := parseExclude(options.Exclude)
	if err != nil {
		return nil, copyError(top, err)
	}
	f := filter{source: from, exclude: exclude, useGit: options.GitIgnore}
	if f.useGit && info.IsDir() {
		if err := f.loadParents(ctx, top); err != nil {
			return nil, err
		}
	}
	t := &tree{source: from, top: top}
	first := &entry{name: ".", info: info}
	if err := t.count(first.name, 0); err != nil {
		return nil, err
	}
	t.add(first)
	if !info.IsDir() {
		return t, nil
	}
	return t, t.addAlone(ctx, first, f)
}

// count counts a name against the limits. Every name that the tree holds must be counted, even if it is only skipped.
func (t *tree) count(name string, depth int) error {
	t.entryCount++
	t.pathBytes += len(name)
	if depth > maxDepth || t.entryCount > maxEntries || t.pathBytes > maxPathBytes {
		return copyError(t.top, errTooLarge)
	}
	return nil
}

// add puts an entry in the tree, unless the entry is a directory.
func (t *tree) add(e *entry) {
	switch e.info.Mode().Type() {
	case 0:
		t.files = append(t.files, e)
	case fs.ModeSymlink:
		t.links = append(t.links, e)
	case fs.ModeDir:
	default:
		t.skipped = append(t.skipped, skippedEntry{e.name, SkipSpecial})
	}
}

// An unlistedDir is a directory that will be copied, and that has yet to be read.
type unlistedDir struct {
	*entry
	parent *filter
}

func (d unlistedDir) filter() filter {
	f, _ := d.parent.child(path.Base(d.name), true)
	return f
}

// addAlone lists a directory by itself. It adds the directory, and everything under it that f lets through, to the tree.
func (t *tree) addAlone(ctx context.Context, dir *entry, f filter) error {
	children, err := t.source.ReadDir(ctx, join(t.top, dir.name))
	if err == nil {
		err = f.load(ctx, join(t.top, dir.name), children)
	}
	if isGone(err) && dir.name != "." {
		t.skipped = append(t.skipped, skippedEntry{dir.name, SkipVanished})
		return nil
	} else if err != nil {
		return err
	}
	below, err := t.addListed(ctx, dir, &f, children)
	if err != nil {
		return err
	}
	return t.addInBatches(ctx, below)
}

// addInBatches is addAlone for many directories.
//
// A directory that has git's rules in it is still added alone. So the only rules in memory are those of one directory
// and its parents, and no listing stays in memory while the directories below it are read.
func (t *tree) addInBatches(ctx context.Context, dirs []unlistedDir) error {
	for batch := range slices.Chunk(dirs, dirsInBatch) {
		listings := t.source.readBatch(ctx, stepsFor(batch, func(d unlistedDir) guestfs.Step {
			return guestfs.Step{Kind: pb.BatchKind_BATCH_KIND_LIST, Name: join(t.top, d.name)}
		}))
		var alone, below []unlistedDir
		for i, dir := range batch {
			f := dir.filter()
			if !listings[i].Done || f.findsRules(listings[i].Entries) {
				alone = append(alone, dir)
				continue
			}
			more, err := t.addListed(ctx, dir.entry, &f, listings[i].Entries)
			if err != nil {
				return err
			}
			below = append(below, more...)
		}
		for _, dir := range alone {
			if err := t.addAlone(ctx, dir.entry, dir.filter()); err != nil {
				return err
			}
		}
		if err := t.addInBatches(ctx, below); err != nil {
			return err
		}
	}
	return nil
}

// addListed adds a directory, and those of its children that f lets through. It returns the directories among them.
func (t *tree) addListed(ctx context.Context, dir *entry, f *filter, children []fs.DirEntry) (below []unlistedDir, _ error) {
	t.dirs = append(t.dirs, &directory{entry: *dir})
	for _, child := range children {
		if err := ctx.Err(); err != nil { // a guest's patterns can be slow to match
			return nil, copyError(t.top, err)
		}
		if _, copied := f.child(child.Name(), child.IsDir()); !copied {
			continue
		}
		e := &entry{name: path.Join(dir.name, child.Name())}
		err := t.count(e.name, len(f.path)+1)
		if err == nil {
			e.info, err = child.Info()
		}
		switch {
		case isGone(err):
			t.skipped = append(t.skipped, skippedEntry{e.name, SkipVanished})
		case err != nil:
			return nil, err
		case e.info.IsDir():
			below = append(below, unlistedDir{e, f})
		default:
			t.add(e)
		}
	}
	return below, nil
}

// isGone reports whether err means that a path no longer exists.
// It does not test for fs.ErrNotExist, which also matches when the whole session has been removed.
func isGone(err error) bool { return errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ENOTDIR) }

// skipIf removes the matching entries, and everything under them, from the tree. It never removes the top.
func (t *tree) skipIf(reason string, matches func(name string) bool) {
	removed := map[string]bool{}
	remove := func(e *entry) bool {
		if removed[path.Dir(e.name)] {
			removed[e.name] = true
		} else if e.name != "." && matches(e.name) {
			removed[e.name] = true
			t.skipped = append(t.skipped, skippedEntry{e.name, reason})
		}
		return removed[e.name]
	}
	t.dirs = slices.DeleteFunc(t.dirs, func(dir *directory) bool { return remove(&dir.entry) })
	t.files = slices.DeleteFunc(t.files, remove)
	t.links = slices.DeleteFunc(t.links, remove)
}

// omitTop leaves the top directory itself out of the copy, so that the target keeps its own mode and time.
func (t *tree) omitTop() { t.dirs = t.dirs[1:] }
