//go:build linux

package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/waxvm/waxvm/host/internal/events"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/errkind"
)

// A session is paused for exactly as long as its directory has saved memory. A pause moves the memory in while
// the VM is frozen, and that VM never runs again. A restore moves the memory out before the new VM runs.
// So wherever the host is killed, saved memory is never paired with a disk that has changed since.

// closeGrace is how long Close waits for a save to finish. After that, the frozen VM is left for the next host to continue.
const closeGrace = 5 * time.Second

// Pause saves the session's memory and ends its VM. It does nothing to a session that has no VM.
// Once it has the lifecycle lock, it finishes even if ctx ends.
//
// If the host's disk has no space for the memory, the session sleeps instead. After any other failure it stays awake,
// unless its VM has died or can't continue. Then it has crashed, and is asleep.
// A repeat of the last request gets that request's answer, since it would otherwise take a sleep for a pause.
func (s *Session) Pause(ctx context.Context, requestID string) error {
	if err := state.CheckRequestID(requestID); err != nil {
		return err
	}
	return s.withLock(ctx, func() error {
		if requestID != "" && requestID == s.lastPause.requestID {
			return s.lastPause.err
		}
		if vm := s.beginSave(); vm != nil {
			s.lastPause.requestID, s.lastPause.err = requestID, s.pause(vm, requested)
			return s.lastPause.err
		}
		if _, err := s.settledVM(); err != nil {
			return err
		}
		return s.clearVMDir()
	})
}

// Evacuate frees the session of its VM, so that another node can have it. It pauses the session, or failing that puts it to sleep.
// It reports whether it has paused a VM.
func (s *Session) Evacuate(ctx context.Context) (hasPaused bool, _ error) {
	err := s.withLock(ctx, func() error {
		s.mu.Lock()
		if s.phase != awake {
			s.mu.Unlock()
			return nil
		}
		s.reclaimAndUnlock(s.vm, true, "its node was drained")
		hasPaused = s.isIn(paused)
		return nil
	})
	return hasPaused, err
}

// beginSave moves an awake session to saving, and returns its VM. In any other phase it returns nil.
// The caller holds the lifecycle lock.
func (s *Session) beginSave() *activeVM {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.phase != awake {
		return nil
	}
	s.enter(saving)
	return s.vm
}

// pause takes a session that is in the phase saving to paused.
func (s *Session) pause(vm *activeVM, reason string) error {
	release, err := s.env.DiskBudget.Reserve(s.env.Tasks.Context(), vm.SaveSize())
	if errkind.LowDisk.Matches(err) {
		why := plannedStop{events.Slept, "the host's disk had no space to pause it"}
		return errors.Join(fmt.Errorf("it was put to sleep instead, since %w", err), s.shutDown(vm, why))
	} else if err != nil {
		s.endSave(vm)
		return err
	}
	defer release()

	stored, err := s.storeMemory(vm)
	if !stored {
		return s.continueAfterSave(vm, err)
	}
	s.markEndsPaused(vm)
	_ = s.killAndWait(vm, plannedStop{events.Paused, reason})
	return err
}

// markEndsPaused notes that the session's directory has saved memory of the VM's boot. The boot then outlives the VM.
func (s *Session) markEndsPaused(vm *activeVM) {
	s.mu.Lock()
	defer s.mu.Unlock()
	vm.endsPaused = true
}

// storeMemory saves the VM's memory in the session's directory. It reports whether the memory is there,
// which can be so even if there is an error.
func (s *Session) storeMemory(vm *activeVM) (stored bool, _ error) {
	ctx, cancel := s.env.Tasks.WithGrace(closeGrace)
	defer cancel()
	scratch, err := s.env.Store.Sessions.Scratch()
	if err != nil {
		return false, err
	}
	defer scratch.Discard()
	err = scratch.SaveMemory(s.dir, vm.Describe().Boot, func(dir string) (vmm.Saved, error) {
		return s.saveMemory(ctx, vm, dir)
	})
	if err != nil {
		return false, err
	}
	return scratch.MoveMemory(s.dir)
}

// saveMemory freezes the VM and writes its memory to dir. While the VM is frozen, it also trims the disk.
func (s *Session) saveMemory(ctx context.Context, vm *activeVM, dir string) (vmm.Saved, error) {
	saved, err := vm.SaveMemory(ctx, dir)
	if err == nil {
		s.warn(s.dir.TrimDisk())
	}
	return saved, err
}

// continueAfterSave lets a VM run again after a save, which failed if saveErr is set.
// It returns saveErr, or else its own failure. A guest that doesn't continue is killed.
func (s *Session) continueAfterSave(vm *activeVM, saveErr error) error {
	ctx, cancel := s.env.Tasks.WithGrace(closeGrace)
	defer cancel()
	vm.Reconnect()
	if _, err := s.handshake(ctx, vm); err != nil && ctx.Err() == nil {
		saveErr = cmp.Or(saveErr, fmt.Errorf("the guest did not carry on after its memory was saved: %w", err))
		s.mu.Lock()
		s.kill(vm, saveErr)
		s.mu.Unlock()
	}
	s.endSave(vm)
	return saveErr
}

// endSave moves from saving back to awake, or to stopping if the VM has been killed meanwhile.
func (s *Session) endSave(vm *activeVM) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if vm.killed {
		s.enterStopping(vm)
		return
	}
	s.lastUsed = time.Now()
	s.enter(awake)
}
