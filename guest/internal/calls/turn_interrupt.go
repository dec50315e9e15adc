//go:build linux

package calls

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const defaultInterruptGrace = 10 * time.Second

// errWithdrawn is the cause with which an interrupt stops a turn. Only a turn that the harness never got reports it.
var errWithdrawn = errors.New("the turn was withdrawn before the harness got its message")

// Interrupt implements CallService.
func (s *Server) Interrupt(ctx context.Context, request *pb.InterruptRequest) (*pb.InterruptResponse, error) {
	grace := cmp.Or(request.GetGrace().AsDuration(), defaultInterruptGrace)
	if grace < 0 {
		return nil, errkind.Invalid.Errorf("the grace period %v is negative", grace)
	}
	c, err := s.findOrFail(key{id: string(request.GetId())}, 0)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.turn != nil:
		c.turn.askToStop(grace)
	case c.record == nil || !c.record.GetTurn():
		return nil, errkind.Invalid.Errorf("%q is not a turn of the harness; send it a signal, or kill it", c.key.id)
	}
	return &pb.InterruptResponse{}, c.waitLocked(ctx, func() bool { return c.result != nil })
}

// askToStop interrupts the turn. Only the first request signals the harness, and the earliest grace period counts.
// The caller holds t.mu.
func (t *turn) askToStop(grace time.Duration) {
	isFirst := t.stopping.Err() == nil
	t.stop(errWithdrawn)
	run := t.deliveredTo
	if run == nil {
		return
	}
	if isFirst {
		run.update(func() { run.interrupted = true })
		t.process.SignalMain(unix.SIGINT)
	}
	time.AfterFunc(grace, t.killIfRunning)
}

// killIfRunning kills the harness if it still has this turn.
func (t *turn) killIfRunning() {
	t.mu.Lock()
	run := t.deliveredTo
	if run != nil {
		run.update(func() { run.doomed = true })
	}
	t.mu.Unlock()
	if run != nil {
		run.killTurn()
	}
}

func (t *turn) wasInterrupted() bool { return errors.Is(context.Cause(t.stopping), errWithdrawn) }

// interruptedResult returns the result of a turn that was interrupted while the harness had it.
func interruptedResult(killed bool) *pb.Result {
	reason := "the turn was stopped on request"
	if killed {
		reason = "the harness did not stop the turn in time, and was restarted"
	}
	return &pb.Result{Outcome: pb.Outcome_OUTCOME_INTERRUPTED, Reason: reason}
}
