//go:build linux

package session

import (
	"context"
	"errors"

	"github.com/waxvm/waxvm/host/internal/admission"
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

func (s *Session) setQueued(start *queuedStart) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queued = start
	s.yieldIfContended()
}
