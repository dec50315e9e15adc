//go:build linux

package session

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/waxvm/waxvm/host/internal/admission"
	"github.com/waxvm/waxvm/host/internal/events"
)

const (
	// minIdleTimeout leaves a client the time to use a session that it has just woken.
	minIdleTimeout = 100 * time.Millisecond
	// noCap is a timeoutCap for reclaimIfIdle that leaves the idle timeout as it is.
	noCap = math.MaxInt64
	// egressQuiet is how long a guest's outgoing connections must have been silent before a drain ignores them.
	egressQuiet = 2 * time.Second
)

// Touch restarts the idle timeout. It is for streams that keep a session awake by their traffic, without a Use.
func (s *Session) Touch() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastUsed = time.Now()
	s.updateIdle()
}

// isIdle reports whether the session is awake, unused, and allowed to sleep when idle. The caller holds s.mu.
func (s *Session) isIdle() bool {
	return s.phase == awake && s.users == 0 && s.record.IdleTimeout >= 0 && !time.Now().Before(s.record.Deadline.Time)
}

// idleTimeout needs s.mu.
func (s *Session) idleTimeout() time.Duration { return max(s.record.IdleTimeout, minIdleTimeout) }

// updateIdle starts or stops the idle timer, and tells admission whether the VM can be evicted.
// The caller holds s.mu, and calls it after changing anything that it reads.
func (s *Session) updateIdle() {
	vm := s.vm
	if vm == nil || vm.lease == nil {
		return
	}
	if !s.isIdle() || s.lockUsers > 0 {
		stopTimer(vm.idleTimer)
		vm.lease.SetBusy()
		return
	}
	vm.lease.SetIdle(s.lastUsed)
	remaining := s.idleTimeout() - time.Since(s.lastUsed)
	if vm.idleTimer == nil {
		vm.idleTimer = time.AfterFunc(remaining, func() { s.reclaimIfIdle(noCap, "it was idle") })
	} else {
		vm.idleTimer.Reset(remaining)
	}
}

// evict is called by admission when another session needs this one's memory.
func (s *Session) evict() { s.reclaimIfIdle(admission.MinIdle, "another needed its memory") }

// reclaimIfIdle pauses the session or puts it to sleep, as its spec says. It does so only if the session has been
// idle for its idle timeout, or for timeoutCap, whichever is shorter.
func (s *Session) reclaimIfIdle(timeoutCap time.Duration, reason string) {
	ctx := s.env.Tasks.Context()
	_ = s.withLock(ctx, func() error { // it fails only if the host is closed or the session removed
		vm, _ := s.settledVM()
		if vm == nil {
			return nil
		}
		// Only the guest knows of the calls that no client is attached to. A guest that doesn't answer counts as idle.
		idleTime, answered := vm.IdleTime(ctx)

		// The decision and the change of phase are one step, so that no request can start in between.
		s.mu.Lock()
		if lastCall := time.Now().Add(-idleTime); answered && lastCall.After(s.lastUsed) {
			s.lastUsed = lastCall
		}
		if !s.isIdle() || time.Since(s.lastUsed) < min(s.idleTimeout(), timeoutCap) || ctx.Err() != nil {
			s.mu.Unlock()
			return nil
		}
		s.reclaimAndUnlock(vm, s.record.PauseWhenIdle, reason)
		return nil
	})
}

// reclaimAndUnlock pauses an awake session or puts it to sleep, and waits for that.
// The caller holds the lifecycle lock and s.mu. It unlocks s.mu once the session is no longer awake.
func (s *Session) reclaimAndUnlock(vm *activeVM, shouldPause bool, reason string) {
	why := plannedStop{events.Slept, reason}
	if shouldPause {
		s.enter(saving)
	} else {
		vm.stopReason = why
		s.enterStopping(vm)
	}
	s.mu.Unlock()

	if shouldPause {
		if err := s.pause(vm, reason); err != nil {
			s.warn(fmt.Errorf("can't pause the session, though %s: %w", reason, err))
		}
		if vm, _ = s.settledVM(); vm == nil || s.env.Tasks.Err() != nil {
			return
		}
		// The session is still awake, so the pause failed. It sleeps instead.
	}
	s.warn(s.shutDown(vm, why))
}

func stopTimer(timer *time.Timer) {
	if timer != nil {
		timer.Stop()
	}
}

// WaitUntilQuiet waits until closing the host would cut nothing short in this session. It reports whether it had to wait.
// Requests that wait for a paused session to resume don't count, and neither do detached calls.
func (s *Session) WaitUntilQuiet(ctx context.Context) (waited bool, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; ctx.Err() == nil; waited = true {
		untilQuiet := egressQuiet - s.usage.sinceEgress()
		switch {
		case s.lockUsers > 0 || s.wake != nil || s.vm != nil && s.users > 0:
			_ = s.mu.Wait(ctx)
		case s.vm != nil && untilQuiet > 0:
			timer, cancel := context.WithTimeout(ctx, untilQuiet)
			_ = s.mu.Wait(timer)
			cancel()
		default:
			return waited, nil
		}
	}
	return waited, ctx.Err()
}
