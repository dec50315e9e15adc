//go:build linux

package session

import (
	"cmp"
	"context"
	"fmt"

	"github.com/waxvm/waxvm/host/internal/instance"
	"github.com/waxvm/waxvm/host/internal/vmm"
)

// This file continues a boot from its saved memory. Its functions need the lifecycle lock.

// unusableMemory is the error of a restore that failed because of the saved memory itself. A cold boot may still work.
type unusableMemory struct{ cause error }

func (u unusableMemory) Error() string {
	return "the saved memory can't be restored: " + u.cause.Error()
}

// restore starts the VM from saved memory, and makes the session awake.
func (s *Session) restore(ctx context.Context, plan startPlan) error {
	memory := plan.saved
	if err := cmp.Or(plan.savedErr, memory.Boot.Platform.CheckSame(s.env.Driver.Platform())); err != nil {
		return unusableMemory{err}
	}
	trash, err := s.env.Store.Sessions.Scratch()
	if err != nil {
		return err
	}
	defer s.env.Tasks.Go(trash.Discard) // deleting a large file is slow, and the wake need not wait for it

	memory.Boot.ColdReason = ""
	vm, err := s.launch(ctx, plan, restoring, vmm.Machine{Boot: memory.Boot, Saved: &memory.Saved})
	if instance.BlamesMemory(err) {
		return unusableMemory{err}
	} else if err != nil {
		return err
	}

	// The VM is loaded but has not run yet. The memory must leave the session's directory before the disk can change.
	if moved, err := s.dir.MoveMemory(trash); err != nil {
		if !moved {
			s.markEndsPaused(vm)
		}
		_ = s.killAndWait(vm, err)
		return err
	}
	if err := s.firstHandshake(ctx, vm, restoring, reachStep); err != nil {
		return unusableMemory{err}
	}
	return s.finishStart(vm, plan.lease)
}

// dropMemory deletes the saved memory of a paused session, which ends its boot. In any other phase it does nothing.
func (s *Session) dropMemory(why error) error {
	if !s.isIn(paused) {
		return nil
	}
	if err := s.dir.DropMemory(); err != nil {
		return fmt.Errorf("%s, and it can't be deleted: %w", why.Error(), err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endBoot(why)
	s.enter(asleep)
	return nil
}
