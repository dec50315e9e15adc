//go:build linux

package harness

import "sync"

// A Queue runs turns in order. Its zero value is an empty queue.
type Queue struct {
	mu   sync.Mutex
	last chan struct{} // closed when every turn added so far has ended
}

// Add calls turn at once, in a new goroutine. The ready channel is closed when all earlier turns have
// ended, and turn must not use the harness before then. A turn may return without waiting for ready.
func (q *Queue) Add(turn func(ready <-chan struct{})) {
	q.mu.Lock()
	defer q.mu.Unlock()
	ready := q.last
	if ready == nil {
		ready = make(chan struct{})
		close(ready)
	}
	ended := make(chan struct{})
	q.last = ended
	go func() {
		defer close(ended)
		turn(ready)
		<-ready // a turn that gave up early must not let the next turn skip ahead
	}()
}
