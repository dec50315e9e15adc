package treecopy

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sync/errgroup"
)

const filesInFlight = 4

// A copier writes a tree to a target, and reports its progress.
type copier struct {
	*tree
	target target
	report func(Progress) // may be nil

	mu       sync.Mutex
	progress Progress
	vanished bool // an entry was removed from the source during the copy
}

// copyTo writes the tree to a target. Links come after files, so that no file is written through a link.
// Directories get their final modes and times last, when nothing more will be put in them.
func (t *tree) copyTo(ctx context.Context, to target, report func(Progress)) error {
	c := &copier{tree: t, target: to, report: report}
	c.reportScan()
	for _, dir := range t.dirs {
		if err := dir.prepare(ctx, to); err != nil {
			return err
		}
	}
	if err := c.copyAll(ctx, t.files); err != nil {
		return err
	}
	if err := c.copyAll(ctx, t.links); err != nil {
		return err
	}
	if c.vanished {
		if err := t.source.checkIntact(ctx, t.top); err != nil {
			return err
		}
	}
	for _, dir := range slices.Backward(t.dirs) {
		if err := dir.finish(ctx, to); err != nil {
			return err
		}
	}
	return nil
}

// reportScan reports the totals, and then each entry that was skipped before the copy began.
func (c *copier) reportScan() {
	c.update(".", func(p *Progress) {
		p.TotalFiles = len(c.files) + len(c.links)
		for _, file := range c.files {
			p.TotalBytes += file.info.Size()
		}
	})
	for _, skipped := range c.skipped {
		c.update(skipped.name, func(p *Progress) { p.SkipReason = skipped.reason })
	}
}

// copyAll copies several entries at a time, and stops at the first failure.
func (c *copier) copyAll(ctx context.Context, entries []*entry) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(filesInFlight)
	for _, e := range entries {
		if err := groupCtx.Err(); err != nil {
			return cmp.Or(group.Wait(), copyError(c.top, err))
		}
		group.Go(func() error { return c.copyEntry(groupCtx, e) })
	}
	return group.Wait()
}

// copyEntry copies a file or a link. It skips an entry that has vanished from the source, unless that is the top.
func (c *copier) copyEntry(ctx context.Context, e *entry) error {
	var sourceErr, targetErr error
	if e.info.Mode().IsRegular() {
		sourceErr, targetErr = c.copyFile(ctx, e)
	} else {
		sourceErr, targetErr = c.copyLink(ctx, e)
	}
	if isGone(sourceErr) && e.name != "." {
		c.update(e.name, func(p *Progress) {
			p.SkipReason = SkipVanished
			p.TotalFiles--
			if e.info.Mode().IsRegular() {
				p.TotalBytes -= e.info.Size()
			}
		})
		return nil
	}
	if err := cmp.Or(sourceErr, targetErr); err != nil {
		return err
	}
	c.update(e.name, func(p *Progress) { p.Files++ })
	return nil
}

func (c *copier) copyFile(ctx context.Context, e *entry) (sourceErr, targetErr error) {
	file, err := c.source.open(ctx, join(c.top, e.name), e.info)
	if err != nil {
		return err, nil
	}
	defer file.Close()
	contents := &progressReader{source: file, onMove: func(n int64) {
		c.update(e.name, func(p *Progress) { p.Bytes += n })
	}}
	err = c.target.write(ctx, e.name, e.info, contents)
	return contents.err, err
}

func (c *copier) copyLink(ctx context.Context, e *entry) (sourceErr, targetErr error) {
	linkTarget, err := c.source.Readlink(ctx, join(c.top, e.name))
	if err != nil {
		return err, nil
	}
	return nil, c.target.symlink(ctx, linkTarget, e.name)
}

// update applies a change to the progress, and reports it for the named entry.
func (c *copier) update(name string, change func(*Progress)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.progress.Path = join(c.top, name)
	c.progress.SkipReason = ""
	change(&c.progress)
	if c.progress.SkipReason == SkipVanished {
		c.vanished = true
	}
	if c.report != nil {
		c.report(c.progress)
	}
}

// A directory is an entry whose copy is made in two steps, before and after its contents.
// The copy has its final mode from the start, in case the work is interrupted,
// except that its owner has full access until the end.
type directory struct {
	entry
	created   bool // this copy created the directory in the target
	finalMode fs.FileMode
}

// prepare makes the directory in the target, and lets its owner fill it.
func (d *directory) prepare(ctx context.Context, to target) error {
	const ownerAll, ownerWrite fs.FileMode = 0o700, 0o200
	perm := d.info.Mode().Perm()
	temporary := ownerAll &^ perm // the bits that the owner has only during the copy
	mode, created, err := to.mkdir(ctx, d.name, perm|temporary)
	if err != nil {
		return err
	}
	d.created = created
	if created {
		d.finalMode = mode &^ temporary
	} else {
		// The source may make an existing directory read-only, but may not lock its owner out.
		d.finalMode = mode &^ (temporary & ownerWrite)
	}
	if mode&temporary == temporary {
		return nil
	}
	return d.ignoreRefusal(to.chmod(ctx, d.name, mode|temporary))
}

// finish gives the directory in the target its final mode and time.
func (d *directory) finish(ctx context.Context, to target) error {
	return d.ignoreRefusal(to.setModeAndTime(ctx, d.name, d.finalMode, d.info.ModTime()))
}

// ignoreRefusal drops the error of changing a directory that existed before the copy,
// if that directory belongs to another user or is a read-only mount.
func (d *directory) ignoreRefusal(err error) error {
	if !d.created && (errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS)) {
		return nil
	}
	return err
}

// A progressReader reports how far each read or seek moves its offset.
type progressReader struct {
	source io.ReadSeeker
	onMove func(n int64)
	offset int64
	err    error // the error of a failed read
}

func (r *progressReader) Read(p []byte) (int, error) {
	n, err := r.source.Read(p)
	r.moveTo(r.offset + int64(n))
	if err != nil && !errors.Is(err, io.EOF) {
		r.err = err
	}
	return n, err
}

func (r *progressReader) Seek(offset int64, whence int) (int64, error) {
	offset, err := r.source.Seek(offset, whence)
	if err == nil {
		r.moveTo(offset)
	}
	return offset, err
}

func (r *progressReader) moveTo(offset int64) {
	if offset != r.offset {
		r.onMove(offset - r.offset)
		r.offset = offset
	}
}
