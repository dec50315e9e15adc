//go:build linux

package engine

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/waxvm/waxvm/host/internal/archive"
	"github.com/waxvm/waxvm/host/internal/sparse"
	"github.com/waxvm/waxvm/host/internal/trim"
	"github.com/waxvm/waxvm/proto/errkind"
)

// An export is an archive of the spec, then any images, each named by its digest, and then the disk.
const (
	specEntry = "session.json"
	diskEntry = "disk.img"
)

// An exportFile is an open file of an export. It stays as it is if its path is replaced or removed.
type exportFile struct {
	name    string
	file    *os.File
	extents sparse.ExtentFunc
}

// export writes the session as it is now. It needs the session's turn only to open the files,
// so a reader that stalls holds up nothing.
func (s *session) export(ctx context.Context, to io.Writer, withImages bool) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var files []exportFile
	defer func() {
		for _, f := range files {
			f.file.Close()
		}
	}()
	if err := s.inTurn(ctx, func() (err error) {
		if files, err = s.openExport(ctx, withImages); err == nil {
			s.exports = append(s.liveExports(), runningExport{ctx, cancel})
		}
		return err
	}); err != nil {
		return err
	}
	w := archive.NewWriter(to)
	for _, f := range files {
		w.Add(ctx, f.name, f.file, f.extents)
	}
	// If a VM got the disk while its last piece was read, the archive must not end as a whole one does.
	if err := context.Cause(ctx); err != nil {
		return err
	}
	return w.Close()
}

// openExport is for whoever has the turn. The caller closes the files, even after an error.
func (s *session) openExport(ctx context.Context, withImages bool) (files []exportFile, _ error) {
	stored, err := s.dir.Load()
	if err != nil {
		return nil, err
	}
	if s.readyGuest() != nil || s.dir.HasMemory() {
		return nil, errkind.Locked.Errorf("only a session that is asleep can be exported; put it to sleep first")
	}
	if err := s.recoverDisk(ctx, stored); err != nil {
		return nil, err
	}
	lock, err := s.dir.LockDisk(0)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	open := func(name, path string, extents sparse.ExtentFunc) {
		file, failure := os.Open(path)
		files, err = append(files, exportFile{name, file, extents}), cmp.Or(err, failure)
	}
	open(specEntry, s.dir.SessionFile(), sparse.Extents)
	if withImages {
		if _, err := s.disks(stored.Digests()); err != nil {
			return files, err
		}
		for _, digest := range slices.Compact(slices.Sorted(slices.Values(stored.Digests()))) {
			open(digest, s.engine.store.Images.Path(digest), sparse.Extents)
		}
	}
	open(diskEntry, s.dir.Disk(), trim.UsedExtents)
	return files, err
}

// A runningExport reads the session's disk until its context ends.
type runningExport struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
}

func (s *session) liveExports() []runningExport {
	return slices.DeleteFunc(s.exports, func(e runningExport) bool { return e.ctx.Err() != nil })
}

// detachExports comes before a VM writes to the disk. It leaves the file to the exports that are reading it,
// and gives the session a copy. If there can be no copy, it ends those exports.
func (s *session) detachExports(ctx context.Context) error {
	if s.exports = s.liveExports(); len(s.exports) == 0 {
		return nil
	}
	scratch, err := s.engine.store.Sessions.Scratch()
	if err == nil {
		defer scratch.Discard()
		err = scratch.CopyDisk(ctx, s.dir, s.engine.promise)
	}
	if err == nil {
		err = s.dir.ReplaceDisk(scratch)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err != nil {
		for _, export := range s.exports {
			export.cancel(fmt.Errorf("the session was woken, and its disk could not be copied for the export to go on: %w", err))
		}
	}
	s.exports = nil
	return nil
}
