//go:build linux

package engine

import (
	"context"

	"github.com/waxvm/waxvm/host/internal/cond"
)

// Draining returns a context that ends when Drain is first called.
func (e *Engine) Draining() context.Context { return e.draining }

// HoldDrain makes Drain wait for a request that creates or copies something, until the request calls end.
func (e *Engine) HoldDrain() (end func()) {
	e.drainHolds.add(+1)
	return func() { e.drainHolds.add(-1) }
}

// Drain makes the host refuse new uses of its guests, and waits until the work in progress has ended.
func (e *Engine) Drain(ctx context.Context) error {
	e.beginDrain()
	// Work can move from one session to another, as a fork does. So repeat until a whole pass finds none.
	for waited := true; waited; {
		var err error
		if waited, err = e.drainHolds.waitForZero(ctx); err != nil {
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

// A counter is a number that can be awaited.
type counter struct {
	mu    cond.Mutex
	count int
}

func (c *counter) add(change int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.count += change
	c.mu.Broadcast()
}

func (c *counter) waitForZero(ctx context.Context) (waited bool, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	waited = c.count > 0
	return waited, c.mu.WaitUntil(ctx, func() bool { return c.count == 0 })
}
