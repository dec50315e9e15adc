package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"sync"
	"syscall"
	"time"
)

// The limits of a tree, which is listed whole before any of it is copied.
const (
	maxTreeDepth   = 256
	maxTreeEntries = 1_000_000
	maxTreeNames   = 128 << 20 // the bytes in all its paths
)

const filesInFlight = 4

// CopyOptions are for [Session.Upload], [Session.Download] and [Session.CopyFrom].
type CopyOptions struct {
	// Progress, if set, is told how far the copy has come.
	Progress func(CopyProgress)
	// OverwriteGit lets a download write in a .git that is in the target already.
	// Git on this machine then runs whatever hooks and settings the guest has put there.
	OverwriteGit bool
}

// A SkipReason says why a copy leaves a path out.
type SkipReason string

// The reasons for which a path is left out, with all under it.
const (
	SkipSpecial  SkipReason = "it is not a file, a directory or a link"
	SkipVanished SkipReason = "it was removed during the copy"
	SkipGit      SkipReason = "the target has a git repository there"
	SkipName     SkipReason = "Windows would take its name for a path"
)

// CopyProgress is how far a copy has come. Reports come one at a time,
// the first once the totals are known, and the copy waits for each.
type CopyProgress struct {
	// Path is the source that the report is about. From a guest it is untrusted, and may hold terminal escapes.
	Path string
	// Skipped says that Path is left out, and Reason says why.
	Skipped bool
	Reason  SkipReason
	// Files counts regular files and links.
	Files, TotalFiles int
	// Bytes counts their contents. It can pass the total if files grow, and falls back if one is sent again.
	Bytes, TotalBytes int64
}

// A treeSource is one side's files, named by whole paths.
type treeSource interface {
	stat(ctx context.Context, name string) (fs.FileInfo, error)
	readDir(ctx context.Context, name string) ([]fs.DirEntry, error)
	readlink(ctx context.Context, name string) (string, error)
	open(ctx context.Context, name string, info fs.FileInfo) (io.ReadSeekCloser, error)
	// checkLoss is called if entries have vanished. It fails if they may have gone with the whole tree, or in a crash.
	checkLoss(ctx context.Context, top string) error
}

// A treeTarget takes a copy. Its names are relative to the top of that, which is ".".
type treeTarget interface {
	// mkdir makes a directory unless there is one, and returns the mode that it has.
	mkdir(ctx context.Context, name string, perm fs.FileMode) (mode fs.FileMode, made bool, err error)
	chmod(ctx context.Context, name string, mode fs.FileMode) error
	write(ctx context.Context, name string, info fs.FileInfo, contents io.Reader) error
	symlink(ctx context.Context, target, name string) error
	// finishDir gives a directory its mode and time.
	finishDir(ctx context.Context, name string, mode fs.FileMode, modified time.Time) error
}

type treeEntry struct {
	name string // relative to the top
	info fs.FileInfo
}

// A treeDir is a directory to copy. Its copy has the right mode from the start, in case the copy is interrupted,
// except that its owner may enter and write it until the end.
type treeDir struct {
	treeEntry
	made bool        // by this copy
	mode fs.FileMode // what the copy has at the end
}

type skippedEntry struct {
	name   string
	reason SkipReason
}

// A treeCopy copies a tree in either direction.
type treeCopy struct {
	source treeSource
	top    string
	report func(CopyProgress)

	dirs               []*treeDir // parents come before their children
	files, links       []*treeEntry
	skipped            []skippedEntry // before the copy begins
	entries, nameBytes int

	mu       sync.Mutex
	progress CopyProgress
	vanished bool
}

// under joins a name to the top of a tree, which is not cleaned, since ".." may follow a link.
func under(top, name string) string {
	switch {
	case name == ".":
		return top
	case top != "" && top[len(top)-1] == '/':
		return top + name
	}
	return top + "/" + name
}

// scan lists an entry and all under it.
func (c *treeCopy) scan(ctx context.Context, name string, info fs.FileInfo, depth int) error {
	c.nameBytes += len(name)
	c.entries++
	if depth > maxTreeDepth || c.nameBytes > maxTreeNames || c.entries > maxTreeEntries {
		return pathError("copy", c.top, fmt.Errorf("%w: a tree can be %d directories deep and have %d entries, with %d MiB of paths; copy an archive of it",
			ErrExhausted, maxTreeDepth, maxTreeEntries, maxTreeNames>>20))
	}
	// A guest can have even the top seem a link. As a copy, that would lead the next one to a path of its choosing.
	if depth == 0 && !info.IsDir() && !info.Mode().IsRegular() {
		return pathError("copy", c.top, fmt.Errorf("not a file or a directory: %w", syscall.EINVAL))
	}
	entry := &treeEntry{name: name, info: info}
	switch info.Mode().Type() {
	case 0:
		c.files = append(c.files, entry)
	case fs.ModeSymlink:
		c.links = append(c.links, entry)
	case fs.ModeDir:
		return c.scanDir(ctx, entry, depth)
	default:
		c.skipped = append(c.skipped, skippedEntry{name, SkipSpecial})
	}
	return nil
}

func (c *treeCopy) scanDir(ctx context.Context, dir *treeEntry, depth int) error {
	children, err := c.source.readDir(ctx, under(c.top, dir.name))
	if err != nil {
		return err
	}
	c.dirs = append(c.dirs, &treeDir{treeEntry: *dir})
	// Counting a listing while it is held bounds the memory of a deep tree of wide directories.
	held := 0
	for _, child := range children {
		held += len(child.Name()) + 128
	}
	c.nameBytes += held
	defer func() { c.nameBytes -= held }()
	for _, child := range children {
		name := path.Join(dir.name, child.Name())
		info, err := child.Info()
		if err == nil {
			err = c.scan(ctx, name, info, depth+1)
		}
		if isGone(err) {
			c.skipped = append(c.skipped, skippedEntry{name, SkipVanished})
		} else if err != nil {
			return err
		}
	}
	return nil
}

// isGone reports whether a path no longer leads anywhere. A session that has been removed is not such an error.
func isGone(err error) bool { return errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ENOTDIR) }

// skipIf takes the entries that match out of a scanned tree, with all under them. The top stays.
func (c *treeCopy) skipIf(reason SkipReason, matches func(name string) bool) {
	out := map[string]bool{}
	skip := func(entry *treeEntry) bool {
		if out[path.Dir(entry.name)] {
			out[entry.name] = true
		} else if entry.name != "." && matches(entry.name) {
			out[entry.name] = true
			c.skipped = append(c.skipped, skippedEntry{entry.name, reason})
		}
		return out[entry.name]
	}
	c.dirs = slices.DeleteFunc(c.dirs, func(dir *treeDir) bool { return skip(&dir.treeEntry) })
	c.files, c.links = slices.DeleteFunc(c.files, skip), slices.DeleteFunc(c.links, skip)
}

// onlyContents makes a scanned directory stand for what is in it, so that the target keeps its own mode and time.
func (c *treeCopy) onlyContents() { c.dirs = c.dirs[1:] }

// copyTo copies what has been scanned. Links come after files, so that nothing is written through one,
// and directories get their times last, when nothing more will be put in them.
func (c *treeCopy) copyTo(ctx context.Context, target treeTarget) error {
	c.advance(".", func(p *CopyProgress) {
		p.TotalFiles = len(c.files) + len(c.links)
		for _, file := range c.files {
			p.TotalBytes += file.info.Size()
		}
	})
	for _, entry := range c.skipped {
		c.advance(entry.name, func(p *CopyProgress) { p.Reason = entry.reason })
	}
	for _, dir := range c.dirs {
		if err := dir.open(ctx, target); err != nil {
			return err
		}
	}
	for _, entries := range [][]*treeEntry{c.files, c.links} {
		if err := c.copyAll(ctx, target, entries); err != nil {
			return err
		}
	}
	if c.vanished {
		if err := c.source.checkLoss(ctx, c.top); err != nil {
			return err
		}
	}
	for _, dir := range slices.Backward(c.dirs) {
		if err := dir.unlessForeign(target.finishDir(ctx, dir.name, dir.mode, dir.info.ModTime())); err != nil {
			return err
		}
	}
	return nil
}

// open makes the directory's copy ready to be filled.
func (d *treeDir) open(ctx context.Context, target treeTarget) error {
	perm := d.info.Mode().Perm()
	lent := 0o700 &^ perm // what the owner has only while the copy lasts
	mode, made, err := target.mkdir(ctx, d.name, perm|lent)
	if err != nil {
		return err
	}
	d.made, d.mode = made, mode&^lent
	if !made { // a source can make a directory that was there read-only, but can't lock its owner out
		d.mode = mode &^ (lent & 0o200)
	}
	if mode&lent == lent {
		return nil
	}
	return d.unlessForeign(target.chmod(ctx, d.name, mode|lent))
}

// unlessForeign drops a refusal to change a directory that was there before. It may be another user's, or a read-only mount.
func (d *treeDir) unlessForeign(err error) error {
	if !d.made && (errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS)) {
		return nil
	}
	return err
}

// copyAll copies a few entries at a time, until one fails.
func (c *treeCopy) copyAll(ctx context.Context, target treeTarget, entries []*treeEntry) (first error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var failure sync.Once
	var workers sync.WaitGroup
	queue := make(chan *treeEntry, len(entries))
	for _, entry := range entries {
		queue <- entry
	}
	close(queue)
	for range filesInFlight {
		workers.Go(func() {
			for entry := range queue {
				if err := c.copyOne(ctx, target, entry); err != nil {
					failure.Do(func() { first = err })
					cancel()
					return
				}
			}
		})
	}
	workers.Wait()
	return first
}

// copyOne copies a file or a link, or skips it if it has vanished.
func (c *treeCopy) copyOne(ctx context.Context, target treeTarget, entry *treeEntry) error {
	transfer, size := c.copyFile, entry.info.Size()
	if !entry.info.Mode().IsRegular() {
		transfer, size = c.copyLink, 0
	}
	switch sourceErr, err := transfer(ctx, target, entry); {
	case isGone(sourceErr) && entry.name != ".":
		c.advance(entry.name, func(p *CopyProgress) {
			p.Reason, p.TotalFiles, p.TotalBytes = SkipVanished, p.TotalFiles-1, p.TotalBytes-size
		})
	case sourceErr != nil || err != nil:
		return cmp.Or(sourceErr, err)
	default:
		c.advance(entry.name, func(p *CopyProgress) { p.Files++ })
	}
	return nil
}

func (c *treeCopy) copyLink(ctx context.Context, target treeTarget, entry *treeEntry) (sourceErr, targetErr error) {
	link, err := c.source.readlink(ctx, under(c.top, entry.name))
	if err != nil {
		return err, nil
	}
	return nil, target.symlink(ctx, link, entry.name)
}

func (c *treeCopy) copyFile(ctx context.Context, target treeTarget, entry *treeEntry) (sourceErr, targetErr error) {
	file, err := c.source.open(ctx, under(c.top, entry.name), entry.info)
	if err != nil {
		return err, nil
	}
	defer file.Close()
	contents := &meter{source: file, moved: func(n int64) {
		c.advance(entry.name, func(p *CopyProgress) { p.Bytes += n })
	}}
	err = target.write(ctx, entry.name, entry.info, contents)
	return contents.err, err
}

// advance changes the progress and reports it. A change that gives a Reason skips the entry.
func (c *treeCopy) advance(name string, change func(*CopyProgress)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.progress.Path, c.progress.Reason = under(c.top, name), ""
	change(&c.progress)
	c.progress.Skipped = c.progress.Reason != ""
	c.vanished = c.vanished || c.progress.Reason == SkipVanished
	if c.report != nil {
		c.report(c.progress)
	}
}

// A meter tells how far each read or seek has moved through its source.
type meter struct {
	source io.ReadSeeker
	offset int64
	moved  func(n int64)
	err    error // of the read that failed
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.source.Read(p)
	m.moveTo(m.offset + int64(n))
	if err != nil && !errors.Is(err, io.EOF) {
		m.err = err
	}
	return n, err
}

func (m *meter) Seek(offset int64, whence int) (int64, error) {
	offset, err := m.source.Seek(offset, whence)
	if err == nil {
		m.moveTo(offset)
	}
	return offset, err
}

func (m *meter) moveTo(offset int64) {
	if offset != m.offset {
		m.moved(offset - m.offset)
		m.offset = offset
	}
}

// nameInside returns the name that a copy of source gets in a directory, given the source's last element.
func nameInside(base string) string {
	if base == ".." || base == "/" || base == `\` {
		return "."
	}
	return base
}
