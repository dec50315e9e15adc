//go:build linux

package session

import (
	"context"
	"fmt"
	"slices"

	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
)

// A diskReader is an export that reads the session's disk, until its context ends.
type diskReader struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
}

// OpenForExport calls open while the session is asleep and can't change. Open should open the files that it needs.
//
// The caller can then read those files without holding up the session: if the session wakes, it continues on a copy
// of its disk. If that copy fails, the returned context ends, and what was read must be discarded.
// The caller must call done when it has finished reading.
func (s *Session) OpenForExport(ctx context.Context, open func(state.Dir, state.Session) error) (_ context.Context, done func(), _ error) {
	ctx, cancel := context.WithCancelCause(ctx)
	err := s.withLock(ctx, func() error {
		record, err := s.loadSettled()
		if err != nil {
			return err
		}
		if _, err := s.settledVM(); err != nil {
			return err
		}
		if err := s.enterPausedIfSaved(); err != nil {
			return err
		}
		if !s.isIn(asleep) {
			return errkind.Locked.Errorf("only a session that is asleep can be exported; put it to sleep first")
		}
		lock, err := s.recoverAndLockDisk(ctx)
		if err != nil {
			return err
		}
		defer lock.Close()
		s.diskReaders = append(s.activeDiskReaders(), diskReader{ctx, cancel})
		return open(s.dir, record)
	})
	if err != nil {
		cancel(nil)
		return nil, nil, err
	}
	return ctx, func() { cancel(nil) }, nil
}

func (s *Session) activeDiskReaders() []diskReader {
	return slices.DeleteFunc(s.diskReaders, func(reader diskReader) bool { return reader.ctx.Err() != nil })
}

// detachDiskReaders leaves the disk's file to the exports that are reading it, and gives the session a copy.
// If the copy fails, it ends those exports instead. It must be called before a VM can write to the disk.
func (s *Session) detachDiskReaders(ctx context.Context) error {
	s.diskReaders = s.activeDiskReaders()
	if len(s.diskReaders) == 0 {
		return nil
	}
	err := s.replaceDiskWithCopy(ctx)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err != nil {
		for _, reader := range s.diskReaders {
			reader.cancel(fmt.Errorf("the session was woken, and its disk could not be copied for the export to go on: %w", err))
		}
	}
	s.diskReaders = nil
	return nil
}

func (s *Session) replaceDiskWithCopy(ctx context.Context) error {
	scratch, err := s.env.Store.Sessions.Scratch()
	if err != nil {
		return err
	}
	defer scratch.Discard()
	if err := scratch.CopyDisk(ctx, s.dir, s.env.DiskBudget.Reserve); err != nil {
		return err
	}
	return s.dir.ReplaceDisk(scratch)
}
