//go:build linux

package session

import (
	"fmt"
	"time"

	"github.com/waxvm/waxvm/host/internal/events"
	"github.com/waxvm/waxvm/proto/errkind"
)

const pastDeadline = "its deadline had come"

var errPastDeadline = errkind.Exhausted.Errorf("the session's deadline has passed; give it more time with `waxvm update --deadline`")

// scheduleLimits sets the timers that enforce the spec's MaxAwake and Deadline. The caller holds s.mu, and the session has a VM.
func (s *Session) scheduleLimits() {
	vm, limit, deadline := s.vm, s.record.MaxAwake, s.record.Deadline
	stopTimer(vm.maxAwakeTimer)
	if limit > 0 {
		vm.maxAwakeTimer = time.AfterFunc(limit-time.Since(vm.Describe().Started), func() { s.enforceMaxAwake(vm, limit) })
	}
	stopTimer(vm.deadlineTimer)
	if !deadline.Time.IsZero() && !deadline.Remove {
		vm.deadlineTimer = time.AfterFunc(time.Until(deadline.Time), func() { s.enforceDeadline(vm, deadline.Time) })
	}
}

// enforceMaxAwake puts the session to sleep, busy or not, unless its VM or its limit has changed meanwhile.
func (s *Session) enforceMaxAwake(vm *activeVM, limit time.Duration) {
	_ = s.withLock(s.env.Tasks.Context(), func() error {
		if current, _ := s.settledVM(); current == vm && s.currentRecord().MaxAwake == limit {
			s.warn(s.shutDown(vm, plannedStop{events.Slept, fmt.Sprint("it had been awake for its limit of ", limit)}))
		}
		return nil
	})
}

// enforceDeadline pauses the session or puts it to sleep, busy or not, unless its VM or its deadline has changed meanwhile.
func (s *Session) enforceDeadline(vm *activeVM, deadline time.Time) {
	_ = s.withLock(s.env.Tasks.Context(), func() error {
		s.mu.Lock()
		if s.vm != vm || s.phase != awake || !s.record.Deadline.Time.Equal(deadline) {
			s.mu.Unlock()
			return nil
		}
		s.reclaimAndUnlock(vm, s.record.PauseWhenIdle, pastDeadline)
		return nil
	})
}

// RemoveIfDue removes the session if its spec asks for that at a deadline, and the deadline has come.
// It takes the lifecycle lock first, so an update that has succeeded in moving the deadline always saves the session.
func (s *Session) RemoveIfDue() error {
	return s.withLock(s.env.Tasks.Context(), func() error {
		record, err := s.load()
		if at := record.Deadline.Removal(); err != nil {
			return err
		} else if at.IsZero() || time.Now().Before(at) {
			s.env.ScheduleRemoval(s.name, at)
			return nil
		}
		return s.removeLocked(pastDeadline)
	})
}
