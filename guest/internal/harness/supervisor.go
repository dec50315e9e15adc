//go:build linux

package harness

import (
	"context"
	"sync"
	"time"

	"github.com/waxvm/waxvm/guest/internal/backoff"
)

// A Run is one run of the harness's program.
type Run interface {
	// Wait waits until the program has exited, or has failed to start.
	Wait()
	// CleanUp kills what the program has left running, which would collide with the next run.
	CleanUp()
	// Usable reports whether a turn should use this run, rather than wait for the next run.
	Usable() bool
}

// A Supervisor starts the harness again whenever it exits.
type Supervisor[R Run] struct {
	reset chan struct{} // holds a value once Reset has been called

	mu      sync.Mutex
	run     R
	hasRun  bool          // false before the first run, and after Reset
	over    bool          // there will be no more runs
	changed chan struct{} // closed and replaced when the fields above change
}

// Supervise calls start for each run of the harness, until start returns false.
// Closing stopped cuts short the delay before the next call of start.
func Supervise[R Run](start func() (R, bool), stopped <-chan struct{}) *Supervisor[R] {
	s := &Supervisor[R]{reset: make(chan struct{}, 1), changed: make(chan struct{})}
	go s.loop(start, stopped)
	return s
}

func (s *Supervisor[R]) loop(start func() (R, bool), stopped <-chan struct{}) {
	var delay time.Duration
	for {
		began := time.Now()
		run, ok := start()
		s.publish(run, ok)
		if !ok {
			return
		}
		run.Wait()
		run.CleanUp()
		delay = backoff.Next(delay, time.Since(began))
		select {
		case <-time.After(delay):
		case <-s.reset:
			delay = 0
		case <-stopped:
		}
	}
}

// Reset gives up the current run, which must have ended, and starts the next without a delay.
// It is for a change that may have mended the harness's program.
func (s *Supervisor[R]) Reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hasRun = false
	select {
	case s.reset <- struct{}{}:
	default:
	}
}

// publish hands the result of start to Current.
func (s *Supervisor[R]) publish(run R, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.run, s.hasRun = run, ok
	s.over = !ok
	close(s.changed)
	s.changed = make(chan struct{})
}

// Current returns a usable run, and waits for a restart if need be.
// It returns false if ctx ends first, or if there will be no more runs.
func (s *Supervisor[R]) Current(ctx context.Context) (R, bool) {
	var none R
	for {
		s.mu.Lock()
		run, hasRun, over, changed := s.run, s.hasRun, s.over, s.changed
		s.mu.Unlock()
		switch {
		case over:
			return none, false
		case hasRun && run.Usable():
			return run, true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return none, false
		}
	}
}
