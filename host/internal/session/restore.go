//go:build linux

package session

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/waxvm/waxvm/host/internal/admission"
	"github.com/waxvm/waxvm/host/internal/events"
	"github.com/waxvm/waxvm/host/internal/images"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
)

// A restore copies a snapshot's disk, has a VM give that copy the session's records, and then makes the copy the
// session's disk. The old disk is only read, so a restore that fails loses no file.

// A snapshotRestore is one attempt to give a session a snapshot's files. Its methods need the lifecycle lock.
type snapshotRestore struct {
	*Session
	snapshot  string
	requestID string
	queueCtx  context.Context // ends a wait for admission, but no other step
	scratch   state.Dir       // has the new disk
}

var stoppedForRestore = plannedStop{events.Slept, "it was being restored from a snapshot"}

// RestoreSnapshot gives the session the files and the image of a snapshot, and keeps its record of calls.
//
// A session that was awake is woken again, and any other ends up asleep. Once RestoreSnapshot has the lifecycle lock, it
// finishes even if ctx ends, unless it has to wait for admission. A repeat of the last request gets that request's answer.
func (s *Session) RestoreSnapshot(ctx context.Context, snapshot, requestID string) error {
	r := &snapshotRestore{Session: s, snapshot: snapshot, requestID: cmp.Or(requestID, rand.Text()), queueCtx: ctx}
	return s.changeOnce(ctx, r.requestID, r.run)
}

func (r *snapshotRestore) run(ctx context.Context, record state.Session) (err error) {
	if err := cmp.Or(r.dir.CheckDisk(), r.env.Driver.Check(), r.env.DiskBudget.Check(0)); err != nil {
		return err
	}
	if r.scratch, err = r.env.Store.Sessions.Scratch(); err != nil {
		return err
	}
	defer r.scratch.Discard()
	pins := r.env.Store.Images.NewPins()
	defer r.env.Store.SweepImages()
	defer pins.Release()
	restored, releaseClaim, err := r.copySnapshot(ctx, pins, record)
	if err != nil {
		return err
	}
	defer releaseClaim()

	vm, err := r.settledVM()
	if err != nil {
		return err
	}
	if vm != nil {
		defer r.wakeAgain(ctx)
		// A guest that has hung is killed. That loses only what the restore is about to replace.
		if err := r.shutDown(vm, stoppedForRestore); err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	if err := r.takeRecords(ctx, restored); err != nil {
		return err
	}
	if err := r.endPause(); err != nil {
		return err
	}
	return r.commit(record, restored)
}

// copySnapshot copies the snapshot's disk, and returns the record to go with it. It claims room for that record, until release is called.
func (r *snapshotRestore) copySnapshot(ctx context.Context, pins *images.Pins, record state.Session) (_ state.Session, release func(), _ error) {
	snapshots := r.env.Store.FindSnapshot(r.snapshot)
	unhold, err := snapshots.Hold(r.snapshot)
	if err != nil {
		return record, nil, err
	}
	defer unhold()
	dir := snapshots.Dir(r.snapshot)
	snapshot, err := dir.Load()
	if err = cmp.Or(err, dir.CheckDisk()); err == nil {
		err = pins.Digests([]string{snapshot.ImageDigest})
	}
	if err == nil {
		record, err = r.env.Specs.ForRestore(record, snapshot)
	}
	if errkind.Damaged.Matches(err) { // its cure speaks of a session
		return record, nil, errkind.Damaged.Errorf("the snapshot %s can't be used, and the session is unharmed: %v", r.snapshot, err)
	} else if err != nil {
		return record, nil, err
	}
	claim, err := r.env.Quota.ClaimSessions(record, r.name)
	if err != nil {
		return record, nil, err
	}
	if err := r.scratch.CopyDisk(ctx, dir, r.env.DiskBudget.Reserve); err != nil {
		claim.Release()
		return record, nil, err
	}
	return record, claim.Release, nil
}

// takeRecords gives the new disk the records on the session's own. The session has no VM.
func (r *snapshotRestore) takeRecords(ctx context.Context, restored state.Session) error {
	if err := r.clearVMDir(); err != nil {
		return err
	}
	lock, err := r.recoverAndLockDisk(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()
	return r.scratchVMs(r.queueCtx).TakeRecords(ctx, r.scratch, restored, r.dir)
}

// endPause drops the saved memory of a session that is paused.
func (r *snapshotRestore) endPause() error {
	if !r.isIn(paused) {
		return nil
	}
	if err := r.dropMemory(stoppedForRestore); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.emit(stoppedForRestore.event, stoppedForRestore.reason, 0)
	return nil
}

func (r *snapshotRestore) commit(old, restored state.Session) error {
	restored.NoteUpdate(r.requestID)
	err := r.dir.CommitDisk(r.scratch, restored)
	stored, settleErr := r.loadSettled()
	switch {
	case err == nil || stored.UpdatedBy(r.requestID):
	case settleErr != nil:
		return fmt.Errorf("the session may have been restored; restore it again: %w", err)
	default:
		return err
	}
	if settleErr != nil {
		r.warn(fmt.Errorf("the session has been restored, and its next use will delete its old disk: %w", settleErr))
	} else {
		r.diskReaders = nil // the exports have the old disk to themselves
	}
	line := fmt.Appendf(nil, "restored the files of the snapshot %s", r.snapshot)
	if old.ImageDigest != restored.ImageDigest {
		line = fmt.Appendf(line, ", and with them the image %s (%.19s)", restored.Image, restored.ImageDigest)
	}
	r.activity.Add(line)
	return nil
}

// wakeAgain starts the session's services again. If it can't soon, the session's next use does.
func (r *snapshotRestore) wakeAgain(ctx context.Context) {
	if ctx.Err() != nil {
		return
	}
	queueCtx, cancel := context.WithTimeoutCause(ctx, 3*admission.EvictionTimeout, errNoCapacity)
	defer cancel()
	if err := r.wakeUp(ctx, queueCtx); err != nil && !errors.Is(err, errLeftQueue) && ctx.Err() == nil {
		r.warn(fmt.Errorf("can't wake the session after a restore: %w", err))
	}
}
