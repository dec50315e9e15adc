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

// askToStop interrupts the turn. If it is asked more than once, as by a client that has lost its connection,
// the harness still gets one SIGINT, and the grace period that ends first counts. The caller holds t.mu.
func (t *turn) askToStop(grace time.Duration) {
	isFirst := t.stopping.Err() == nil
	t.stop(errWithdrawn)
	run, messageEnd := t.deliveredTo, t.messageEnd
	if run == nil || !t.wasInterrupted() { // the second means that it has been killed
		return
	}
	if isFirst {
		run.update(func() { run.interrupt = &interruption{turnGroup: run.turnGroup} })
		go func() {
			// A harness ignores a SIGINT between turns, so the signal must not overtake the message.
			if run.waitUntilRead(run.ended, messageEnd) {
				t.ifDelivered(func() { t.process.SignalMain(unix.SIGINT) })
			}
		}()
	}
	time.AfterFunc(grace, func() {
		t.ifDelivered(func() {
			run.update(func() { run.interrupt.forced = true })
			run.markEnded() // at once, so that the next turn can't use this run
			go run.killInterruptedTurn()
		})
	})
}

// ifDelivered calls do with t.mu held, unless the harness has finished with the turn.
func (t *turn) ifDelivered(do func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.deliveredTo != nil {
		do()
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
