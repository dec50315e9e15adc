//go:build linux

package session

import (
	"context"
	"errors"

	"github.com/waxvm/waxvm/host/internal/admission"
	"github.com/waxvm/waxvm/host/internal/scratchvm"
	"github.com/waxvm/waxvm/host/internal/state"
)

// withLock calls do while holding the lifecycle lock. The lock lets one operation at a time start or stop
// the VM, or change the session's files. It can be held for a long time, such as for a whole boot.
//
// If the holder is a wake that only waits for admission, that wake gives up the lock and tries again later.
func (s *Session) withLock(ctx context.Context, do func() error) error {
	end, err := s.env.Tasks.Begin()
	if err != nil {
		return err
	}
	defer end()
	defer s.entry.Retain()() // or the registry could open a second Session, with a lock of its own
	if err := context.Cause(ctx); err != nil {
		return err
	}
	s.countLockUser(+1)
	defer s.countLockUser(-1)
	select {
	case s.lifecycle <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	defer func() { <-s.lifecycle }()
	if s.isIn(removed) {
		return ErrNotFound
	}
	return do()
}

// changeOnce holds the lifecycle lock for a change that, once it has begun, finishes even if ctx ends.
// The change must note the request's ID in the record that it commits. A repeat of the last request gets that request's answer.
func (s *Session) changeOnce(ctx context.Context, requestID string, change func(context.Context, state.Session) error) error {
	if err := state.CheckRequestID(requestID); err != nil {
		return err
	}
	return s.withLock(ctx, func() error {
		record, err := s.loadSettled()
		switch {
		case err != nil || record.UpdatedBy(requestID):
			return err
		case s.lastChange.requestID == requestID:
			return s.lastChange.err
		}
		err = change(s.env.Tasks.Context(), record)
		if err != nil && !errors.Is(err, context.Canceled) {
			s.lastChange = outcome{requestID, err}
		}
		return err
	})
}

func (s *Session) countLockUser(change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lockUsers += change
	s.yieldIfContended()
	s.updateIdle()
	s.mu.Broadcast()
}

// A queuedStart is a start of the VM that waits for admission, while holding the lifecycle lock.
type queuedStart struct {
	cancel context.CancelCauseFunc
	yields bool // it leaves the queue if anyone else wants the lock
}

// errLeftQueue ends a wake that has yielded the lock, or that nobody waits for any longer. No caller sees it.
var errLeftQueue = errors.New("the session has left the queue")

// IsWakeQueued reports whether a wake of the session waits for admission.
func (s *Session) IsWakeQueued() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.queued != nil && s.queued.yields
}

// yieldIfContended needs s.mu.
func (s *Session) yieldIfContended() {
	if s.queued != nil && s.queued.yields && s.lockUsers > 1 {
		s.queued.cancel(errLeftQueue)
	}
}

// admit waits until the host has memory and a boot slot for the session's VM. The caller holds the lifecycle lock.
func (s *Session) admit(ctx context.Context, memory int64, yields bool) (*admission.Lease, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	s.setQueued(&queuedStart{cancel, yields})
	defer s.setQueued(nil)
	return s.env.MemoryBudget.Reserve(ctx, memory, s.evict)
}

// scratchVMs returns a runner for the holder of the lifecycle lock. Its VMs wait for admission until queueCtx ends,
// or the session is removed.
func (s *Session) scratchVMs(queueCtx context.Context) scratchvm.Runner {
	runner := s.env.ScratchVMs
	runner.Admit = func(_ context.Context, memory int64) (*admission.Lease, error) {
		return s.admit(queueCtx, memory, false)
	}
	return runner
}

func (s *Session) setQueued(start *queuedStart) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queued = start
	s.yieldIfContended()
}
