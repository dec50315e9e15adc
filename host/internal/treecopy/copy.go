package treecopy

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/waxvm/waxvm/host/internal/guestfs"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const (
	batchesInFlight = 4
	entriesInFlight = 4 // of those that are copied by themselves
)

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
	if err := prepareAll(ctx, to, t.dirs); err != nil {
		return err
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
	return finishAll(ctx, to, t.dirs)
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

// copyAll copies files or links, and stops at the first failure.
func (c *copier) copyAll(ctx context.Context, entries []*entry) error {
	// Large files come last, so that they don't cut the batches short.
	isSmall := func(e *entry) bool { return e.info.Size() <= protocol.MaxChunk }
	entries = slices.Concat(
		slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool { return !isSmall(e) }),
		slices.DeleteFunc(slices.Clone(entries), isSmall))

	alone, ctx := errgroup.WithContext(ctx)
	alone.SetLimit(entriesInFlight)
	copyAlone := func(e *entry, read guestfs.Result) {
		alone.Go(func() error { return c.copyEntry(ctx, e, read) })
	}
	var batched errgroup.Group
	batched.SetLimit(batchesInFlight)
	for batch := range batches(entries, func(e *entry) (int64, bool) { return int64(len(e.name)) + e.info.Size(), isSmall(e) }) {
		if ctx.Err() != nil {
			break
		}
		batched.Go(func() error {
			c.copyBatch(ctx, batch, copyAlone)
			return nil
		})
	}
	_ = batched.Wait()                 // a batch has no errors
	err := copyError(c.top, ctx.Err()) // read first, since Wait cancels ctx
	return cmp.Or(alone.Wait(), err)
}

// copyBatch reads entries in one batch, and writes them in another. It passes each entry that those have left to copyAlone.
func (c *copier) copyBatch(ctx context.Context, entries []*entry, copyAlone func(*entry, guestfs.Result)) {
	if len(entries) == 1 {
		copyAlone(entries[0], guestfs.Result{})
		return
	}
	reads := c.source.readBatch(ctx, stepsFor(entries, c.readStep))
	var steps []guestfs.Step
	for i, e := range entries {
		if reads[i].Done {
			steps = append(steps, writeStep(e, reads[i].Data))
		}
	}
	writes := c.target.writeBatch(ctx, steps)
	for i, e := range entries {
		var write guestfs.Result
		if reads[i].Done {
			write, writes = writes[0], writes[1:]
		}
		if write.Done {
			c.update(e.name, func(p *Progress) {
				p.Files++
				if e.info.Mode().IsRegular() {
					p.Bytes += int64(len(reads[i].Data))
				}
			})
		} else {
			copyAlone(e, reads[i])
		}
	}
}

func (c *copier) readStep(e *entry) guestfs.Step {
	if e.info.Mode().IsRegular() {
		return guestfs.Step{Kind: pb.BatchKind_BATCH_KIND_READ, Name: join(c.top, e.name), Size: e.info.Size()}
	}
	return guestfs.Step{Kind: pb.BatchKind_BATCH_KIND_READ_LINK, Name: join(c.top, e.name)}
}

func writeStep(e *entry, data []byte) guestfs.Step {
	if e.info.Mode().IsRegular() {
		return guestfs.Step{Kind: pb.BatchKind_BATCH_KIND_WRITE, Name: e.name, Mode: e.info.Mode().Perm(), Modified: e.info.ModTime(), Data: data}
	}
	return guestfs.Step{Kind: pb.BatchKind_BATCH_KIND_SYMLINK, Name: e.name, Data: data}
}

// copyEntry copies a file or a link by itself, from the source unless a batch has read it.
// It skips an entry that has vanished from the source, unless that is the top.
func (c *copier) copyEntry(ctx context.Context, e *entry, read guestfs.Result) error {
	var sourceErr, targetErr error
	switch isFile := e.info.Mode().IsRegular(); {
	case ctx.Err() != nil:
		return copyError(join(c.top, e.name), ctx.Err())
	case isFile && read.Done:
		sourceErr, targetErr = c.writeFile(ctx, e, bytes.NewReader(read.Data))
	case isFile:
		sourceErr, targetErr = c.copyFile(ctx, e)
	case read.Done:
		targetErr = c.target.symlink(ctx, string(read.Data), e.name)
	default:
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
	return c.writeFile(ctx, e, file)
}

func (c *copier) writeFile(ctx context.Context, e *entry, file io.ReadSeeker) (sourceErr, targetErr error) {
	contents := &progressReader{source: file, onMove: func(n int64) {
		c.update(e.name, func(p *Progress) { p.Bytes += n })
	}}
	err := c.target.write(ctx, e.name, e.info, contents)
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
