//go:build linux

package session

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/waxvm/waxvm/host/internal/admission"
	"github.com/waxvm/waxvm/host/internal/events"
	"github.com/waxvm/waxvm/host/internal/tasks"
	"github.com/waxvm/waxvm/proto/errkind"
)

// The reasons for which a VM stops, other than a plannedStop.
var (
	errVMDied  = errors.New("the VM died")
	errRemoved = errkind.NotFound.Errorf("the session was removed")
)

// A plannedStop is the reason for a VM's stop when the session sleeps or pauses in an orderly way.
type plannedStop struct {
	event  events.Kind // Slept or Paused
	reason string
}

// requested is the reason of an event that a client asked for.
const requested = "it was asked to"

func (p plannedStop) Error() string {
	if p.event == events.Paused {
		return "the session was paused, since " + p.reason
	}
	return "the session is going to sleep, since " + p.reason
}

// kill kills the VM. If the lock's holder is starting or saving the VM, the phase stays as it is
// until that holder notices. The caller holds s.mu.
func (s *Session) kill(vm *activeVM, why error) {
	vm.stopReason = cmp.Or(vm.stopReason, why)
	vm.killed = true
	vm.Kill()
	if s.phase == awake {
		s.enterStopping(vm)
	}
}

// stop takes the VM out of use, and does nothing to the VM itself. The caller holds the lifecycle lock.
func (s *Session) stop(vm *activeVM, why error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	vm.stopReason = cmp.Or(vm.stopReason, why)
	s.enterStopping(vm)
}

// enterStopping does nothing if the VM is stopping already, or has gone. The caller holds s.mu, and has set the VM's stopReason.
func (s *Session) enterStopping(vm *activeVM) {
	if s.vm != vm || s.phase == stopping {
		return
	}
	if !vm.leavesMemory {
		s.endBoot(vm.stopReason)
	}
	s.enter(stopping)
}

// endBoot makes the requests that are bound to the current boot fail. The caller holds s.mu, and changes the phase next.
func (s *Session) endBoot(why error) { s.boot, s.bootEnded = "", why }

// Sleep shuts the VM down, or drops the saved memory, and returns once the session is asleep.
// Once it has the lifecycle lock, it finishes even if ctx ends.
func (s *Session) Sleep(ctx context.Context) error {
	return s.withLock(ctx, func() error {
		why := plannedStop{events.Slept, requested}
		if _, err := s.awakeVM(); err != nil {
			return err
		}
		if err := s.findMemory(); err != nil {
			return err
		}
		wasPaused := s.isIn(paused)
		if wasPaused {
			s.restoreForShutdown()
		}
		vm, err := s.awakeVM()
		if vm != nil {
			return s.shutDown(vm, why)
		}
		if err = cmp.Or(err, s.env.Tasks.Err(), s.checkNoVM()); err != nil || !wasPaused {
			return err
		}
		if err := s.dropMemory(why); err != nil {
			return err
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.emit(why.event, why.reason, 0)
		return nil
	})
}

// restoreForShutdown tries to resume a paused session, so that its processes get their SIGTERM.
// A failure loses nothing on the disk, which was flushed when the session paused.
func (s *Session) restoreForShutdown() {
	ctx := s.env.Tasks.Context()
	plan, err := s.planWake(ctx)
	if err != nil {
		return
	}
	saved, _ := s.dir.Memory()
	queueCtx, cancel := context.WithTimeout(ctx, 3*admission.EvictionTimeout)
	defer cancel()
	if plan.lease, err = s.admit(queueCtx, saved.Boot.Memory, false); err != nil {
		return
	}
	defer plan.lease.Rollback()
	_ = s.restore(ctx, plan)
}

// shutDown stops the VM in an orderly way, and waits until it has gone. The caller holds the lifecycle lock.
func (s *Session) shutDown(vm *activeVM, why error) error {
	s.stop(vm, why)
	defer s.env.Disk.BorrowBallast()()
	err := vm.Shutdown(s.env.Tasks.Context(), max(s.env.SleepGrace, 0))
	<-vm.gone
	if s.isIn(released) { // the guest may still be running
		return tasks.ErrClosed
	}
	s.warn(s.dir.TrimDisk())
	if images := vm.Describe().Boot.Images; len(images) > 0 && !slices.Equal(images[1:], s.currentRecord().Digests()) {
		s.env.Store.SweepImages() // an update has replaced a tool disk, which this boot still used; images[0] is the boot image
	}
	return err
}

// Remove kills the VM and deletes the session. Once it has begun, it finishes even if ctx ends,
// so that no session is left with its VM killed for nothing.
func (s *Session) Remove(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	// The lock's holder may be waiting for admission, or for a guest that will never answer.
	s.mu.Lock()
	if s.wake != nil {
		s.wake.abort(errRemoved)
	}
	if s.queued != nil {
		s.queued.cancel(errRemoved)
	}
	if s.vm != nil {
		s.kill(s.vm, errRemoved)
	}
	s.mu.Unlock()

	return s.withLock(s.env.Tasks.Context(), func() error {
		s.mu.Lock()
		if s.vm != nil { // it started before this got the lock
			s.kill(s.vm, errRemoved)
		}
		s.mu.Unlock()
		if _, err := s.awakeVM(); err != nil {
			return err
		}
		if err := s.checkNoVM(); err != nil {
			return err
		}
		defer s.env.Store.SweepImages()
		defer s.env.Disk.BorrowBallast()()
		return s.deleteDir()
	})
}

func (s *Session) deleteDir() error {
	s.mu.Lock()
	before := s.phase
	s.enter(removing)
	s.mu.Unlock()

	gone, err := s.env.Store.Sessions.Remove(s.name, "")

	s.mu.Lock()
	defer s.mu.Unlock()
	if !gone {
		s.enter(before)
		return err
	}
	s.entry.Delete()
	s.endBoot(errRemoved)
	s.enter(removed)
	s.emit(events.Removed, requested, 0)
	return err
}

// Exists waits while the session's directory is being deleted, and then reports whether the session is still there.
// During that wait, a new session can take the name already.
func (s *Session) Exists(ctx context.Context) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.mu.WaitUntil(ctx, func() bool { return s.phase != removing })
	return s.phase != removed, err
}
