//go:build linux

package session

import (
	"errors"
	"syscall"

	"github.com/waxvm/waxvm/host/internal/events"
	"github.com/waxvm/waxvm/host/internal/instance"
	"github.com/waxvm/waxvm/host/internal/vmm"
)

// Adopt takes over a VM that an earlier host left running. It must be called before anything else uses the session.
// It returns at once, and contacts the guest in the background. A guest that doesn't answer is put to sleep.
//
// If Adopt fails, it leaves the VM running.
func (s *Session) Adopt(found instance.VM) error {
	plan, err := s.planAdoption()
	if err != nil {
		found.Release()
		return err
	}
	if s.isIn(paused) || found.Describe().Boot.Moving {
		// The earlier host died between saving the memory and killing the VM, or between loading the memory
		// and moving it away. Either way the VM has not run since, so the saved memory is the one to keep.
		// Or that host died during a move, which the next VM settles.
		found.Kill()
		<-found.Done()
		return nil
	}
	guest, err := instance.New(found, s.env.Timeout)
	if err != nil {
		return err
	}
	vm := &activeVM{Instance: guest, image: plan.image, wasAwake: true}
	vm.lease = s.env.MemoryBudget.Claim(found.Describe().Boot.Memory, s.evict)
	s.mu.Lock()
	s.crash = s.dir.CrashBeforeVM()
	s.mu.Unlock()

	// The lock is taken here, and not in the goroutine, so that no request can get it first.
	s.countLockUser(+1)
	s.lifecycle <- struct{}{}
	s.attach(vm, plan.record, adopting)
	release := s.entry.Retain()
	s.env.Tasks.Go(func() {
		defer release()
		defer s.countLockUser(-1)
		defer func() { <-s.lifecycle }()
		s.finishAdoption(vm)
	})
	return nil
}

// planAdoption fails only for an error that the next attempt may not meet. It ignores any other, since the guest runs
// regardless. If the session's record can't be read, the session sleeps as soon as it is idle.
func (s *Session) planAdoption() (plan startPlan, err error) {
	if err := s.enterPausedIfSaved(); err != nil {
		return plan, err
	}
	if plan.record, err = s.load(); err == nil {
		plan.image, err = s.env.Store.CheckImage(plan.record.ImageDigest)
	}
	if vmm.IsShortage(err) || errors.Is(err, syscall.EIO) {
		return plan, err
	}
	return plan, nil
}

func (s *Session) finishAdoption(vm *activeVM) {
	if _, err := s.handshake(s.env.Tasks.Context(), vm); err != nil {
		if err := s.shutDown(vm, err); s.env.Tasks.Err() == nil {
			s.warn(err)
		}
		return
	}
	if s.finishStart(vm, nil) == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.emit(events.Adopted, "an earlier host left it running", 0)
	}
}
