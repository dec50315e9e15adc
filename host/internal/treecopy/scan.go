package treecopy

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"syscall"

	"github.com/waxvm/waxvm/host/internal/hosterr"
)

// A tree is held in memory, so its size is limited.
const (
	maxDepth     = 256
	maxEntries   = 1_000_000
	maxPathBytes = 128 << 20 // of all paths together
)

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
	return t, t.add(ctx, &entry{name: ".", info: info}, f)
}

// add adds an entry, and everything under it that f lets through, to the tree.
func (t *tree) add(ctx context.Context, e *entry, f filter) error {
	t.entryCount++
	t.pathBytes += len(e.name)
	if len(f.path) > maxDepth || t.entryCount > maxEntries || t.pathBytes > maxPathBytes {
		return copyError(t.top, errTooLarge)
	}
	switch e.info.Mode().Type() {
	case 0:
		t.files = append(t.files, e)
	case fs.ModeSymlink:
		t.links = append(t.links, e)
	case fs.ModeDir:
		return t.addDir(ctx, e, f)
	default:
		t.skipped = append(t.skipped, skippedEntry{e.name, SkipSpecial})
	}
	return nil
}

func (t *tree) addDir(ctx context.Context, dir *entry, f filter) error {
	children, err := t.source.ReadDir(ctx, join(t.top, dir.name))
	if err == nil {
		err = f.load(ctx, join(t.top, dir.name), children)
	}
	if err != nil {
		return err
	}
	t.dirs = append(t.dirs, &directory{entry: *dir})

	// The listing counts against the limit while it is in memory. That bounds a deep tree of wide directories.
	const entryOverhead = 128
	listingBytes := 0
	for _, child := range children {
		listingBytes += len(child.Name()) + entryOverhead
	}
	t.pathBytes += listingBytes
	defer func() { t.pathBytes -= listingBytes }()

	for _, child := range children {
		if err := ctx.Err(); err != nil { // a guest's patterns can be slow to match
			return copyError(t.top, err)
		}
		childFilter, copied := f.child(child.Name(), child.IsDir())
		if !copied {
			continue
		}
		name := path.Join(dir.name, child.Name())
		info, err := child.Info()
		if err == nil {
			err = t.add(ctx, &entry{name: name, info: info}, childFilter)
		}
		if isGone(err) {
			t.skipped = append(t.skipped, skippedEntry{name, SkipVanished})
		} else if err != nil {
			return err
		}
	}
	return nil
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
