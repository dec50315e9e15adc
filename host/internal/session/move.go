//go:build linux

package session

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/waxvm/waxvm/host/internal/events"
	"github.com/waxvm/waxvm/host/internal/spec"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A move to another image is done by a VM that runs none of the tenant's code. That VM stages the new files on the
// session's disk, beside the old ones. The host then commits by saving one record, which has both the new image and the
// move's ID. Whichever VM next mounts the disk settles the move that the record names, and deletes any other.
// So wherever the host or the VM is killed, the session has its old image and files, or its new ones.

var errMoveEnded = errors.New("the VM was needed only for a move")

// A move is one attempt to move a session to another image. Its methods need the lifecycle lock.
type move struct {
	*Session
	spec.Move
	requestID string
	snapshot  string          // the name of the snapshot to go back to
	queueCtx  context.Context // ends a wait for admission, but no other step
}

// MoveToImage gives the session the files of the image that has a name, except for the paths to keep. It returns the
// name of a snapshot of the session as it was, or "" if the session has that image already.
//
// The session ends up asleep, unless the move is refused. Once MoveToImage has the lifecycle lock, it finishes even if
// ctx ends, unless it has to wait for admission. A repeat of the last request gets that request's answer.
func (s *Session) MoveToImage(ctx context.Context, image string, keep [][]byte, requestID string) (snapshot string, _ error) {
	m := &move{Session: s, requestID: cmp.Or(requestID, rand.Text()), queueCtx: ctx}
	m.snapshot = snapshotName(s.name, m.requestID)
	err := s.changeOnce(ctx, m.requestID, func(ctx context.Context, record state.Session) error { return m.run(ctx, record, image, keep) })
	if err != nil {
		return "", err
	}
	return m.snapshot, nil
}

func (m *move) run(ctx context.Context, record state.Session, image string, keep [][]byte) (err error) {
	pins := m.env.Store.Images.NewPins()
	defer m.env.Store.SweepImages()
	defer pins.Release()
	if m.Move, err = m.env.Specs.ForMove(ctx, pins, record, image, keep); err != nil {
		return err
	}
	if !m.ChangesImage() {
		m.snapshot = ""
		return nil
	}
	snapshot, err := m.beginSnapshot()
	if err != nil {
		return err
	}
	defer snapshot.release()
	if err := m.checkAndSleep(ctx); err != nil {
		return err
	}
	if err := snapshot.capture(ctx); err != nil {
		return err
	}
	vm, err := m.startVM(ctx)
	if err != nil {
		return err
	}
	defer m.killAndWait(vm, errMoveEnded) //nolint:errcheck // it returns a reason, and not a failure

	m.To.Move = state.NewID()
	if err = m.stage(ctx, vm); err == nil {
		err = snapshot.put()
	}
	if err != nil {
		return m.abandon(ctx, vm, err)
	}
	return m.commit(ctx, vm)
}

// checkAndSleep puts the session to sleep. If the session has processes, their guest first checks the move,
// so that a refusal ends none of them.
func (m *move) checkAndSleep(ctx context.Context) error {
	if _, err := m.settledVM(); err != nil {
		return err
	}
	if err := m.enterPausedIfSaved(); err != nil || m.isIn(asleep) {
		return err
	}
	if m.Init != "" {
		return errUnknownInit(m.Init)
	}
	wasPaused := m.isIn(paused)
	if wasPaused {
		if err := m.resume(ctx); err != nil {
			return err
		}
	}
	vm, err := m.settledVM()
	if vm == nil {
		return err
	}
	size, err := m.measure(ctx, vm)
	if err == nil {
		err = m.env.DiskBudget.Check(size + m.DiskUsed()) // for the kept paths and the snapshot
	}
	if err == nil {
		return m.shutDown(vm, plannedStop{events.Slept, "it was moving to another image"})
	}
	if wasPaused && m.beginSave() != nil {
		m.warn(m.pause(vm, "its move to another image was refused"))
	}
	return err
}

// resume makes a paused session awake, or else asleep if its saved memory is unusable.
func (m *move) resume(ctx context.Context) error {
	plan, err := m.planWake(ctx)
	if err != nil {
		return err
	}
	if plan.lease, err = m.admit(m.queueCtx, plan.saved.Boot.Memory, false); err != nil {
		return err
	}
	defer plan.lease.Rollback()
	err = m.restore(ctx, plan)
	if unusable, ok := errors.AsType[unusableMemory](err); ok && ctx.Err() == nil {
		return m.dropMemory(unusable)
	}
	return err
}

// startVM returns a VM in the phase moving. The caller must kill it.
func (m *move) startVM(ctx context.Context) (*activeVM, error) {
	plan, err := m.planStart(ctx)
	if err != nil {
		return nil, err
	}
	plan.newImage = m.To.ImageDigest
	if plan.lease, err = m.admit(m.queueCtx, plan.record.Memory, false); err != nil {
		return nil, err
	}
	defer plan.lease.Rollback()
	vm, err := m.startBoot(ctx, plan, moving, "")
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	plan.lease.Commit(plan.record.Memory) // a long copy must not hold a boot slot
	vm.lease = plan.lease
	return vm, nil
}

func (m *move) stage(ctx context.Context, vm *activeVM) error {
	size, err := m.measure(ctx, vm)
	if err != nil {
		return err
	}
	release, err := m.env.DiskBudget.Reserve(ctx, size)
	if err != nil {
		return err
	}
	defer release()
	return vm.StageMove(ctx, m.From.Disk, &pb.StageMoveRequest{Id: m.To.Move, Keep: rpc.Bytes(m.Keep), Init: m.Init})
}

// abandon undoes an attempt that has not been committed, and returns why. What it can't delete, the next boot does.
func (m *move) abandon(ctx context.Context, vm *activeVM, why error) error {
	m.warn(m.removeSnapshot())
	_ = m.settle(ctx, vm, "") // the failure that matters is why
	return why
}

func (m *move) commit(ctx context.Context, vm *activeVM) error {
	m.To.NoteUpdate(m.requestID)
	if err := m.dir.Save(m.To); err != nil {
		if stored, loadErr := m.load(); loadErr == nil && stored.Move != m.To.Move {
			return m.abandon(ctx, vm, err)
		}
		return fmt.Errorf("the session may have moved, and if so the snapshot %s has it as it was: %w", m.snapshot, err)
	}
	m.activity.Add(fmt.Appendf(nil, "moved from the image %s (%.19s) to %s (%.19s), after the snapshot %s; kept %q",
		m.From.Image, m.From.ImageDigest, m.To.Image, m.To.ImageDigest, m.snapshot, m.Keep))
	if err := m.settle(ctx, vm, m.To.Move); err != nil {
		m.warn(fmt.Errorf("the session has moved, and its next boot will delete its old files: %w", err))
		return nil
	}
	m.To.Move = ""
	m.warn(m.dir.Save(m.To))
	return nil
}

// settle has the guest complete the move with that ID, and delete any other. It then ends the VM.
func (m *move) settle(ctx context.Context, vm *activeVM, id string) error {
	err := vm.SettleMove(ctx, m.From.Disk, id)
	_ = m.killAndWait(vm, errMoveEnded)
	m.warn(m.dir.TrimDisk())
	return err
}
