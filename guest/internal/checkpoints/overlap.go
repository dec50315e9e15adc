//go:build linux

package checkpoints

import "sync"

// overlaps tracks which calls run at the same time. It never waits for the disk.
type overlaps struct {
	mu      sync.Mutex
	running int
	started uint64
}

// An interval is one call's part in that.
type interval struct {
	of      *overlaps
	number  uint64 // how many calls had started, with this one
	crowded bool   // another was running at its start
}

func (o *overlaps) begin() interval {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.running++
	o.started++
	return interval{o, o.started, o.running > 1}
}

// overlapped reports whether another call has run during the interval so far.
func (i interval) overlapped() bool {
	i.of.mu.Lock()
	defer i.of.mu.Unlock()
	return i.crowded || i.of.started != i.number
}

func (i interval) end() {
	i.of.mu.Lock()
	defer i.of.mu.Unlock()
	i.of.running--
}
