//go:build linux

package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/waxvm/waxvm/host/internal/ext4"
	"github.com/waxvm/waxvm/host/internal/images"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/vmm"
)

// errNeedsWake means that a capture with memory found a session that has no memory to copy, or whose VM died before
// the save began. No caller sees it.
var errNeedsWake = errors.New("the session must be woken first")

// Capture copies the session, as it is at one moment, into a scratch directory: its disk, the values of its secrets,
// and its memory if withMemory is set. It returns the session's record, and adds the session's images to pins.
//
// A capture with memory wakes a session that is asleep. Otherwise the session ends in the phase in which it began.
func (s *Session) Capture(ctx context.Context, scratch state.Dir, withMemory bool, pins *images.Pins) (record state.Session, _ error) {
	capture := func() (err error) {
		if record, err = s.loadSettled(); err != nil {
			return err
		}
		if err := s.copyState(ctx, scratch, withMemory); err != nil {
			return err
		}
		digests, err := s.dir.Images()
		return errors.Join(err, pins.Digests(digests), scratch.CopySecrets(s.dir, record.Egress))
	}
	const maxWakes = 3 // another client can put the session to sleep between a wake and the capture
	for wakes := 0; ; wakes++ {
		if err := s.withLock(ctx, capture); !errors.Is(err, errNeedsWake) {
			return record, err
		}
		if wakes == maxWakes {
			return record, errors.New("the session's VM keeps ending before its memory can be copied; try again")
		}
		if err := scratch.DropMemory(); err != nil { // the attempt may have left an empty directory
			return record, err
		}
		use, err := s.Acquire(ctx, AcquireOptions{Continuation: true})
		if err != nil {
			return record, err
		}
		defer use.Release()
	}
}

// copyState needs the lifecycle lock.
func (s *Session) copyState(ctx context.Context, scratch state.Dir, withMemory bool) error {
	vm, err := s.settledVM()
	switch {
	case err != nil:
		return err
	case vm != nil && withMemory:
		return s.copyRunningVM(ctx, scratch, vm)
	case vm != nil:
		return s.copyRunningDisk(ctx, scratch, vm, func(disk *ext4.Copy) error {
			return vm.WhileDiskFrozen(ctx, func(bool) error { return disk.Finish(ctx) })
		})
	}
	if withMemory {
		if _, err := s.dir.Memory(); state.IsTransient(err) {
			return err
		} else if err != nil {
			return errNeedsWake
		}
	}
	lock, err := s.recoverAndLockDisk(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := scratch.CopyDisk(ctx, s.dir, s.env.DiskBudget.Reserve); err != nil || !withMemory {
		return err
	}
	return scratch.ShareMemory(s.dir)
}

// copyRunningDisk copies most of the disk while the guest runs. It then calls finish, which must keep the guest
// from writing while it finishes the copy.
func (s *Session) copyRunningDisk(ctx context.Context, scratch state.Dir, vm *activeVM, finish func(*ext4.Copy) error) error {
	return scratch.CopyDiskInSteps(ctx, s.dir, s.env.DiskBudget.Reserve, func(disk *ext4.Copy) error {
		if err := disk.Prefill(ctx, vm.WhileDiskFrozen); err != nil {
			return err
		}
		return finish(disk)
	})
}

// copyRunningVM copies the memory and the disk. The VM runs again before the copy of the disk is scrubbed and flushed.
func (s *Session) copyRunningVM(ctx context.Context, scratch state.Dir, vm *activeVM) error {
	return scratch.SaveMemory(scratch, vm.Describe().Boot, func(dir string) (saved vmm.Saved, err error) {
		prefilled := false
		err = s.copyRunningDisk(ctx, scratch, vm, func(disk *ext4.Copy) (err error) {
			prefilled = true
			saved, err = s.saveAndFinish(ctx, vm, dir, disk)
			return err
		})
		if err != nil && !prefilled && s.waitIfDied(vm) {
			err = errNeedsWake
		}
		return saved, err
	})
}

// waitIfDied reports whether a VM has exited. If so, it first waits for the session to notice, so that
// a wake doesn't find the same VM.
func (s *Session) waitIfDied(vm *activeVM) bool {
	select {
	case <-vm.Done():
	default:
		return false
	}
	select {
	case <-vm.gone:
		return true
	case <-s.env.Tasks.Context().Done():
		return false
	}
}

// saveAndFinish freezes the VM while it writes the memory to dir, and finishes the copy of the disk.
func (s *Session) saveAndFinish(ctx context.Context, vm *activeVM, dir string, disk *ext4.Copy) (saved vmm.Saved, _ error) {
	release, err := s.env.DiskBudget.Reserve(ctx, vm.SaveSize())
	if err != nil {
		return saved, err
	}
	defer release()
	if s.beginSave() == nil {
		return saved, errNeedsWake
	}
	saved, err = s.saveMemory(ctx, vm, dir)
	release() // otherwise the disk's own reservation could wait for this one for ever
	if err == nil {
		err = disk.Finish(ctx)
	}
	return saved, s.continueAfterSave(vm, err)
}

// recoverAndLockDisk readies the disk of a session that has no VM for copying. It recovers the disk if the session
// has crashed, and takes the file lock that keeps VMMs off the disk. The caller holds the lifecycle lock.
func (s *Session) recoverAndLockDisk(ctx context.Context) (*os.File, error) {
	if err := s.dir.CheckDisk(); err != nil {
		return nil, err
	}
	if err := s.enterPausedIfSaved(); err != nil {
		return nil, err
	}
	mounted, err := s.dir.DiskIsMounted()
	if mounted && s.isIn(asleep) {
		err = s.recoverDisk(ctx)
	}
	if err != nil {
		return nil, err
	}
	return s.dir.LockDisk(0)
}

// recoverDisk replays the journal of a disk whose VM crashed. Until then, the disk doesn't show which blocks
// hold deleted data, and a copy would include them. The host never parses a journal that a guest has written,
// so a VM does the replay. None of the tenant's code runs in that VM.
func (s *Session) recoverDisk(ctx context.Context) error {
	plan, err := s.planStart(ctx)
	if err != nil {
		return err
	}
	if plan.lease, err = s.admit(ctx, plan.record.Memory, false); err != nil {
		return err
	}
	defer plan.lease.Rollback()
	s.warn(s.dir.NoteCrash(s.dir.Crash())) // the disk will no longer show the crash

	vm, startErr := s.startBoot(ctx, plan, recovering, "")
	if startErr == nil {
		_ = s.killAndWait(vm, errRecovered)
	}
	if mounted, err := s.dir.DiskIsMounted(); !mounted {
		return err
	}
	return fmt.Errorf("the session has crashed, and its disk could not be recovered for the copy: %w",
		cmp.Or(startErr, errors.New("the assets are older than this program")))
}
