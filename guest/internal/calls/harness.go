//go:build linux

package calls

import (
	"context"
	"slices"
	"sync"
	"time"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A harness that exits is started again after a delay, which doubles while it keeps exiting quickly.
const (
	minBackoff = 100 * time.Millisecond
	maxBackoff = 10 * time.Second
)

// A harness is the session's agent program. Each run of it is a call, to which turns attach as clients.
type harness struct {
	lastTurn chan struct{} // closed when the newest turn ends; under the server's lock

	mu        sync.Mutex
	run       *call
	restarted chan struct{} // closed when run is replaced, or never will be
	over      bool
}

// StartHarness keeps a program running until the server is interrupted.
func (s *Server) StartHarness(args [][]byte) {
	h := &harness{lastTurn: make(chan struct{}), restarted: make(chan struct{})}
	close(h.lastTurn)
	s.harness = h
	go func() {
		for delay := minBackoff; ; delay = min(2*delay, maxBackoff) {
			began, run := time.Now(), s.launchHarness(args)
			if h.replace(run); run == nil {
				return
			}
			run.waitUntil(context.Background(), func() bool { return run.result != nil })
			run.kill(errKilled) // its leftovers would meet the next run's
			if time.Since(began) > maxBackoff {
				delay = minBackoff
			}
			select {
			case <-time.After(delay):
			case <-s.stopped:
			}
		}
	}()
}

// launchHarness returns nil once the server is stopping.
func (s *Server) launchHarness(args [][]byte) *call {
	mode := "resume" // also if the records can't tell, since a new start would discard what the harness has saved
	if taken, err := s.records.HasTakenMessage(); !taken && err == nil {
		mode = "new"
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopping != nil {
		return nil
	}
	args = append(slices.Clip(args), []byte("--session-mode"), []byte(mode))
	return s.launch(newCall(s, key{token: "harness"}), &pb.Command{Args: args, Stdin: true, Service: true})
}

func (h *harness) replace(run *call) {
	h.mu.Lock()
	defer h.mu.Unlock()
	close(h.restarted)
	h.run, h.over, h.restarted = run, run == nil, make(chan struct{})
}

// current returns a run that has neither ended nor been killed, waiting for the next if need be. A run that could
// not start is returned too, since waiting won't mend that. It returns nil if ctx ends or there will be no more.
func (h *harness) current(ctx context.Context) *call {
	for {
		h.mu.Lock()
		run, over, restarted := h.run, h.over, h.restarted
		h.mu.Unlock()
		if over {
			return nil
		}
		if run != nil {
			run.mu.Lock()
			usable := !run.exited && run.life.Err() == nil || run.result.GetOutcome() == pb.Outcome_OUTCOME_NOT_STARTED
			run.mu.Unlock()
			if usable {
				return run
			}
		}
		select {
		case <-restarted:
		case <-ctx.Done():
			return nil
		}
	}
}
