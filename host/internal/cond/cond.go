// Package cond has ways to wait that obey a context: a condition variable, locks, a counter and a sleep.
package cond

import (
	"context"
	"sync"
)

// A Mutex is a [sync.Mutex] whose holder can wait for the guarded state to change. The zero value is unlocked.
type Mutex struct {
	sync.Mutex
	changed chan struct{} // nil while nobody waits
}

// Broadcast wakes every goroutine that is in Wait. The caller holds the mutex.
func (m *Mutex) Broadcast() {
	if m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
}

// Wait unlocks the mutex until the next Broadcast or the end of ctx, and then locks it again.
// If ctx has ended, Wait returns its cause.
func (m *Mutex) Wait(ctx context.Context) error {
	if m.changed == nil {
		m.changed = make(chan struct{})
	}
	changed := m.changed
	m.Unlock()
	defer m.Lock()
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// WaitUntil calls Wait until done returns true. It calls done with the mutex held.
func (m *Mutex) WaitUntil(ctx context.Context, done func() bool) error {
	for !done() {
		if err := m.Wait(ctx); err != nil {
			return err
		}
	}
	return nil
}
