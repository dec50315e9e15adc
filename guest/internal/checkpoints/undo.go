//go:build linux

package checkpoints

import (
	"github.com/waxvm/waxvm/guest/internal/records"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// An Undo is a return to the files from before a call.
type Undo struct {
	keeper *Keeper
	id     []byte
	target *records.Record
	unpin  func()
}

// PrepareUndo checks that a call has a checkpoint, and keeps that until Release. The undo will be recorded with its own ID.
func (k *Keeper) PrepareUndo(callID, undoID []byte) (*Undo, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	target, err := k.find(callID)
	if err != nil {
		return nil, err
	}
	return &Undo{k, undoID, target, k.pin(target.GetCheckpoint().GetBefore())}, nil
}

// Release ends the undo, whether or not it has been committed.
func (u *Undo) Release() { u.keeper.unlessClosed(u.unpin) }

// Commit stages the old files and records the undo. It then calls settle, even after a failure, which must put the
// staged files in place if the records have the undo, and otherwise delete them. The tenant must have no process or call.
func (u *Undo) Commit(settle func()) (*pb.Result, error) {
	k := u.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	defer settle()
	target := u.target.GetCheckpoint().GetBefore()
	before, lost := k.snapshotIfRoom()
	undo := records.Undo{ID: u.id, Target: u.target, Number: k.newNumber()}
	if lost == nil {
		undo.Before = before
	}
	undo.Result = &pb.Result{Outcome: pb.Outcome_OUTCOME_EXITED, ChangedFiles: undo.Before != target, CheckpointWarning: k.warning("undo", lost)}

	var err error
	if undo.Shared, err = k.sharedGeneration(target, undo.Number); err != nil {
		return nil, err
	}
	if err := k.snapshots.StageUndo(undo.Number, target); err != nil {
		return nil, noRoomFor("undo", err)
	}
	record, err := k.records.AddUndo(undo)
	if err != nil {
		return nil, err
	}
	k.latest = 0 // mounting the files changes them
	k.keep(record)
	k.logf("undo %q went back to before %q", u.id, u.target.GetId())
	return undo.Result, nil
}
