//go:build linux

package session

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/waxvm/waxvm/host/internal/admission"
	"github.com/waxvm/waxvm/host/internal/events"
	"github.com/waxvm/waxvm/host/internal/tasks"
	"github.com/waxvm/waxvm/proto/errkind"
)

// The reasons for which a VM stops, other than a plannedStop.
var (
	errVMDied    = errors.New("the VM died")
	errRemoved   = errkind.NotFound.Errorf("the session was removed")
	errRecovered = errors.New("the VM was needed only to recover the disk")
)

// errBootForgotten stands in for the reason for which a boot ended, if that was before this Session was opened.
var errBootForgotten = errors.New("the VM died, or the session has slept since")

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

// kill kills the VM, and does not wait. Anyone may call it, so it changes the phase only from awake. If the lock's holder
// is starting or saving the VM, that holder notices the kill, and enters stopping itself. The caller holds s.mu.
func (s *Session) kill(vm *activeVM, why error) {
	vm.stopReason = cmp.Or(vm.stopReason, why)
	vm.killed = true
	vm.Kill()
	if s.phase == awake {
		s.enterStopping(vm)
	}
}

// killAndWait kills the VM in any phase, and waits until it has gone. It returns the first reason for which the VM was stopping.
// The caller holds the lifecycle lock.
func (s *Session) killAndWait(vm *activeVM, why error) (firstReason error) {
	s.mu.Lock()
	s.kill(vm, why)
	s.enterStopping(vm)
	firstReason = vm.stopReason
	s.mu.Unlock()
	<-vm.gone
	return firstReason
}

// markStopping takes the VM out of use, and does nothing to the VM itself. The caller holds the lifecycle lock.
func (s *Session) markStopping(vm *activeVM, why error) {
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
	if !vm.endsPaused {
		s.endBoot(vm.stopReason)
	}
	s.enter(stopping)
}

// endBoot makes the requests that are bound to the current boot fail. The caller holds s.mu, and changes the phase next.
func (s *Session) endBoot(why error) { s.boot, s.bootEnded = "", why }

// Sleep shuts the VM down, and returns once the session is asleep. A paused session is first resumed if possible,
// so that its processes get their SIGTERM. Otherwise its saved memory is dropped.
// Once it has the lifecycle lock, it finishes even if ctx ends.
func (s *Session) Sleep(ctx context.Context) error {
	return s.withLock(ctx, func() error {
		why := plannedStop{events.Slept, requested}
		if _, err := s.settledVM(); err != nil {
			return err
		}
		if err := s.enterPausedIfSaved(); err != nil {
			return err
		}
		wasPaused := s.isIn(paused)
		if wasPaused {
			s.restoreForShutdown()
		}
		vm, err := s.settledVM()
		if vm != nil {
			return s.shutDown(vm, why)
		}
		if err = cmp.Or(err, s.env.Tasks.Err()); err != nil {
			return err
		}
		if err := s.clearVMDir(); err != nil || !wasPaused {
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
	queueCtx, cancel := context.WithTimeout(ctx, 3*admission.EvictionTimeout)
	defer cancel()
	if plan.lease, err = s.admit(queueCtx, plan.saved.Boot.Memory, false); err != nil {
		return
	}
	defer plan.lease.Rollback()
	_ = s.restore(ctx, plan)
}

// shutDown stops the VM in an orderly way, and waits until it has gone. The caller holds the lifecycle lock.
func (s *Session) shutDown(vm *activeVM, why error) error {
	s.markStopping(vm, why)
	defer s.env.DiskBudget.BorrowBallast()()
	err := vm.Shutdown(s.env.Tasks.Context(), max(s.env.SleepGrace, 0))
	<-vm.gone
	if s.isIn(leftRunning) { // the guest may still be running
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
		s.wake.cancelStart(errRemoved)
	}
	if s.queued != nil {
		s.queued.cancel(errRemoved)
	}
	if s.vm != nil {
		s.kill(s.vm, errRemoved)
	}
	s.mu.Unlock()

	return s.withLock(s.env.Tasks.Context(), func() error { return s.removeLocked(requested) })
}

// removeLocked kills any VM and deletes the session. The caller holds the lifecycle lock.
func (s *Session) removeLocked(reason string) error {
	s.mu.Lock()
	if s.vm != nil {
		s.kill(s.vm, errRemoved)
	}
	s.mu.Unlock()
	if _, err := s.settledVM(); err != nil {
		return err
	}
	if err := s.clearVMDir(); err != nil {
		return err
	}
	defer s.env.Store.SweepImages()
	defer s.env.DiskBudget.BorrowBallast()()
	return s.deleteDir(reason)
}

func (s *Session) deleteDir(reason string) error {
	s.mu.Lock()
	before := s.phase
	s.enter(removing)
	s.mu.Unlock()

	s.env.ScheduleRemoval(s.name, time.Time{}) // while no other session can have the name
	done := s.env.Quota.RemovingSession(s.name)
	gone, err := s.env.Store.Sessions.Remove(s.name, "")
	done()
	if gone {
		defer s.env.OnRemove(s.ID(), s.usage.read(nil))
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if !gone {
		s.enter(before)
		s.env.ScheduleRemoval(s.name, time.Now().Add(time.Minute))
		return err
	}
	s.entry.Delete()
	s.endBoot(errRemoved)
	s.enter(removed)
	s.emit(events.Removed, reason, 0)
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
