// Package tasks tracks the work that a host has in progress, so that closing the host can wait for it.
package tasks

import (
	"context"
	"sync"
	"time"

	"github.com/waxvm/waxvm/proto/errkind"
)

// ErrClosed is the error of work that a closed host refuses or cancels.
var ErrClosed = errkind.Closed.Errorf("the host has been closed")

// A Group is the set of a host's running tasks.
type Group struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	mu      sync.Mutex // orders Begin and Close
	running sync.WaitGroup
}

// NewGroup returns an open Group.
func NewGroup() *Group {
	g := new(Group)
	g.ctx, g.cancel = context.WithCancelCause(context.Background())
	return g
}

// Context returns a context that Close cancels, with the cause ErrClosed.
func (g *Group) Context() context.Context { return g.ctx }

// Err returns ErrClosed once Close has been called, and nil until then.
func (g *Group) Err() error { return context.Cause(g.ctx) }

// WithGrace returns a context that ends some time after Close, for work that is better finished than abandoned.
func (g *Group) WithGrace(grace time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(context.Background())
	stop := context.AfterFunc(g.ctx, func() {
		time.AfterFunc(grace, func() { cancel(ErrClosed) })
	})
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// Begin counts the caller's own work as a task, until it calls end. It fails once the group is closed.
func (g *Group) Begin() (end func(), _ error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if err := g.Err(); err != nil {
		return nil, err
	}
	g.running.Add(1)
	return g.running.Done, nil
}

// Go runs a task in a new goroutine. The caller must itself be a task, so Go works even while the group closes.
func (g *Group) Go(task func()) { g.running.Go(task) }

// Close cancels the group's context, and waits for every task.
func (g *Group) Close() {
	g.mu.Lock()
	g.cancel(ErrClosed)
	g.mu.Unlock()
	g.running.Wait()
}
