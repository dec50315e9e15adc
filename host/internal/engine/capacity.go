//go:build linux

package engine

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const (
	// evictableAfter is how long a session must have been idle before it gives way to another.
	evictableAfter = time.Second
	// evictionPatience is how long it has for that, before the next is asked too.
	evictionPatience = 10 * time.Second
	// queuePace is how often the queue is looked at.
	queuePace = 25 * time.Millisecond
)

// A queue lets sessions wake in the order in which they asked, as room comes free.
type queue struct {
	boots chan struct{} // one is held for each VM that is starting

	mu      sync.Mutex
	tickets []*ticket
}

type ticket struct {
	session *session
	memory  int64
}

var (
	errNoRoom = errkind.NoCapacity.Errorf(
		"the host is full, and no session came free in time; try again, allow longer, or raise its limits")
	errAbandoned = errors.New("the session has left the queue")
)

// admit waits until the session may start a VM with so much memory. The caller has its turn,
// and calls started once it has a guest or has failed.
func (s *session) admit(ctx context.Context, memory int64) (started func(), err error) {
	e := s.engine
	if limit := e.config.MaxMemory; limit > 0 && memory > limit {
		return nil, errkind.NoCapacity.Errorf(
			"the session needs %s of memory, and the host allows %s in all; give it less, or raise that limit", sizeText(memory), sizeText(limit))
	}
	s.queued.Store(true)
	defer s.queued.Store(false)
	if e.config.MaxMemory > 0 {
		err = e.awaitMemory(ctx, &ticket{s, memory})
	}
	if err == nil {
		err = take(ctx, e.queue.boots)
	}
	if err != nil {
		s.reserved.Store(0)
		return nil, err
	}
	return func() { <-e.queue.boots; s.reserved.Store(0) }, nil
}

// take gets one of some places, unless it would have to wait past the end of ctx.
func take(ctx context.Context, places chan<- struct{}) error {
	select {
	case places <- struct{}{}:
		return nil
	default:
	}
	select {
	case places <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// awaitMemory returns nil once the ticket's memory is reserved. Whoever is first in line serves the queue.
func (e *Engine) awaitMemory(ctx context.Context, t *ticket) error {
	q := &e.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	q.tickets = append(q.tickets, t)
	for e.serveQueue(); slices.Contains(q.tickets, t); {
		q.mu.Unlock()
		time.Sleep(queuePace)
		q.mu.Lock()
		err := context.Cause(ctx)
		if e.draining.Load() {
			err = errDraining
		}
		if err != nil {
			q.tickets = slices.DeleteFunc(q.tickets, func(other *ticket) bool { return other == t })
			return err
		}
		if slices.Index(q.tickets, t) == 0 {
			e.serveQueue()
		}
	}
	return nil
}

// serveQueue grants what fits, in order. It passes over a ticket only if that would not fit
// even with every idle session gone. The caller holds the queue's lock.
func (e *Engine) serveQueue() {
	c, blocked := e.census(), false
	e.queue.tickets = slices.DeleteFunc(e.queue.tickets, func(t *ticket) bool {
		lack := c.memory + t.memory - e.config.MaxMemory
		switch {
		case blocked || lack > c.yielding:
			return false
		case lack > 0:
			if blocked = true; lack > c.leaving && c.idlest != nil {
				c.idlest.evict()
			}
			return false
		}
		c.memory += t.memory
		t.session.reserved.Store(t.memory)
		return true
	})
}

// evict asks an idle session to make way.
func (s *session) evict() {
	s.evicted.Store(new(time.Now()))
	go func() {
		defer s.evicted.Store(nil)
		s.restIfIdle(evictableAfter, "another needed its memory")
	}()
}

// A census is of the sessions that have a VM, or wait for one.
type census struct {
	awake, queued int32
	memory        int64    // that they have, or have reserved
	yielding      int64    // how much of that could be freed
	leaving       int64    // and how much is about to be
	idlest        *session // the next to give way
}

func (e *Engine) census() (c census) {
	longEnough := time.Now().Add(-evictableAfter)
	idleSince := longEnough
	for _, s := range e.known() {
		if s.queued.Load() {
			c.queued++
		}
		s.mu.Lock()
		if g := s.guest; g == nil {
			c.memory += s.reserved.Load()
		} else {
			c.awake++
			c.memory += max(g.Boot.Memory, s.reserved.Load())
			switch evicted := s.evicted.Load(); {
			case evicted != nil && time.Since(*evicted) < evictionPatience:
				c.leaving, c.yielding = c.leaving+g.Boot.Memory, c.yielding+g.Boot.Memory
			case evicted == nil && s.idling() && len(s.turn) == 0 && s.lastUsed.Before(longEnough):
				if c.yielding += g.Boot.Memory; s.lastUsed.Before(idleSince) {
					c.idlest, idleSince = s, s.lastUsed
				}
			}
		}
		s.mu.Unlock()
	}
	return c
}

// known returns the sessions that have been used since Open.
func (e *Engine) known() []*session {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Collect(maps.Values(e.sessions))
}

// GetLoad implements SessionService.
func (e *Engine) GetLoad(context.Context, *pb.GetLoadRequest) (*pb.GetLoadResponse, error) {
	c := e.census()
	return &pb.GetLoadResponse{
		Awake: c.awake, AwakeMemory: c.memory, Queued: c.queued,
		FreeDisk: e.store.Free(), Draining: e.draining.Load(),
	}, context.Cause(e.life)
}
