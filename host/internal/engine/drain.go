//go:build linux

package engine

import (
	"context"
)

// Draining returns a context that ends when Drain is first called.
func (e *Engine) Draining() context.Context { return e.draining }

// HoldDrain makes Drain wait for a request that creates or copies something, until the request calls end.
func (e *Engine) HoldDrain() (end func()) {
	e.drainHolds.Add(+1)
	return func() { e.drainHolds.Add(-1) }
}

// Drain makes the host refuse new uses of its guests, and waits until the work in progress has ended.
func (e *Engine) Drain(ctx context.Context) error {
	e.beginDrain()
	// Work can move from one session to another, as a fork does. So repeat until a whole pass finds none.
	for waited := true; waited; {
		var err error
		if waited, err = e.drainHolds.WaitForZero(ctx); err != nil {
			return err
		}
		for _, p := range e.Projects() {
			for _, s := range p.registry.sessions() {
				waitedHere, err := s.WaitUntilQuiet(ctx)
				if err != nil {
					return err
				}
				waited = waited || waitedHere
			}
		}
	}
	return nil
}

func (e *Engine) beginDrain() {
	e.startDrain()
	e.memory.Drain()
	for _, p := range e.Projects() {
		p.env.MemoryBudget.Drain()
	}
}
