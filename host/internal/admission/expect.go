package admission

import (
	"slices"
	"time"
)

// A fleet's node decides whether it has room for a session some time before that session's request reaches the queue.
// In between, the node expects the request, so that a burst of sessions is not all given the same free memory.

// maxExpectation is how long a request can take to arrive. It may never arrive, as when it waits for its project's quota.
const maxExpectation = 2 * time.Second

type expectation struct {
	size  int64
	until time.Time
}

// Room returns how much of a host's limit is not used, queued or expected, which can be negative.
// It also returns how much evictions could add to that.
func (m *Memory) Room() (free, idle int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.room()
}

func (m *Memory) room() (free, idle int64) {
	now := time.Now()
	m.expected = slices.DeleteFunc(m.expected, func(e *expectation) bool { return now.After(e.until) })
	free = m.limit
	for _, e := range m.expected {
		free -= e.size
	}
	for _, request := range m.queue {
		free -= request.size
	}
	for lease := range m.granted {
		if lease.borrowed {
			continue
		}
		free -= lease.size
		if !lease.evictedAt.IsZero() || lease.isEvictable(now) {
			idle += lease.size
		}
	}
	return free, idle
}

// Expect reports whether a project's host has room for a VM. If so, it keeps that room until a request of that size arrives,
// or until cancel is called. It keeps none while the project's own quota holds requests back.
func (m *Memory) Expect(size int64, mayEvict bool) (cancel func(), ok bool) {
	m.mu.Lock()
	isHeldBack := len(m.queue) > 0 || m.share().Wanted > 0
	m.mu.Unlock()

	host := m.host
	host.mu.Lock()
	defer host.mu.Unlock()
	free, idle := host.room()
	if host.limit >= 0 && size > free && (!mayEvict || size > free+idle) {
		return nil, false
	}
	e := &expectation{size, time.Now().Add(maxExpectation)}
	if !isHeldBack {
		host.expected = append(host.expected, e)
	}
	return func() {
		host.mu.Lock()
		defer host.mu.Unlock()
		host.expected = slices.DeleteFunc(host.expected, func(other *expectation) bool { return other == e })
	}, true
}

// noteArrival needs m.mu.
func (m *Memory) noteArrival(size int64) {
	if i := slices.IndexFunc(m.expected, func(e *expectation) bool { return e.size == size }); i >= 0 {
		m.expected = slices.Delete(m.expected, i, i+1)
	}
}
