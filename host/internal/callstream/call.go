// Package callstream is the client of one call in a guest. When a stream breaks, the client opens another
// and resumes, so that no input or output is lost or repeated.
//
// A [Call] starts or joins a call, and slows its process when the output is not consumed. [Follow] only observes a call.
package callstream

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/host/internal/route"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// leaveTimeout is how long leaving a call waits for the guest to confirm, and for a blocked Write to return.
const leaveTimeout = 2 * time.Second

// Config describes a call and its streams.
type Config struct {
	// ID is the call's ID or the service's name. Without one, the call is bound to the boot that it starts in.
	ID string
	// Command is what to run. If it is nil, the client joins the call that has the ID.
	Command *pb.Command

	// Stdin is the call's input, or nil for none.
	Stdin io.Reader
	// Stdout and Stderr receive the call's output. A nil writer discards it.
	Stdout, Stderr io.Writer

	// OnOutput, if set, is called with each piece of output and each gap, in order.
	OnOutput func(Output)
	// OnLeave, if set, is called once the call has ended or the client has left it.
	OnLeave func()
}

// A Call is a client's attachment to a call. It outlasts any one stream to the guest.
type Call struct {
	config Config
	token  []byte // identifies this client to the guest on every stream
	inbox  *inbox
	outbox *outbox

	callerCtx   context.Context
	ctx         context.Context // ends when the client leaves the call
	leave       context.CancelCauseFunc
	started     chan struct{} // closed when the guest reports that the process has started
	markStarted func()
	done        chan struct{} // closed when end is final
	terminal    atomic.Bool
	pid         atomic.Int32

	route        route.Route // does not change once started is closed
	attempted    bool
	mayHaveBegun bool   // a Start request may have reached the guest
	serial       uint64 // tells one run of a service from the next
	backoff      retry.Backoff
	end          End
}

// An End is the final state of a [Call].
type End struct {
	Result *pb.Result // nil if the client left or failed before the call ended
	Gaps   []Gap      // the output that the writers did not get
	Err    error
}

// Start begins to run or join a call, and returns at once. The client leaves the call when ctx ends.
func Start(ctx context.Context, to route.Route, config Config) *Call {
	c := &Call{
		config:    config,
		token:     make([]byte, 16),
		outbox:    newOutbox(),
		callerCtx: ctx,
		started:   make(chan struct{}),
		done:      make(chan struct{}),
		route:     to,
	}
	_, _ = rand.Read(c.token) // never fails
	c.inbox = newInbox(c.deliver)
	c.ctx, c.leave = context.WithCancelCause(ctx)
	c.markStarted = sync.OnceFunc(func() { close(c.started) })
	if config.OnLeave != nil {
		context.AfterFunc(c.ctx, config.OnLeave)
	}
	go func() {
		c.end.Err = c.run()
		c.inbox.flush()
		c.leave(nil)
		close(c.done)
	}()
	return c
}

// WaitStarted waits until the process has started, and returns true.
// It returns false if the call ended before that, and then [Call.Wait] says why.
func (c *Call) WaitStarted() bool {
	select {
	case <-c.started:
	case <-c.done:
	}
	return c.hasStarted()
}

func (c *Call) hasStarted() bool {
	select {
	case <-c.started:
		return true
	default:
		return false
	}
}

// Wait waits until the call has ended and its output has been written, or until the client has left.
func (c *Call) Wait() End {
	<-c.ctx.Done()
	select {
	case <-c.done:
		return c.end
	case <-time.After(leaveTimeout + leaveTimeout/10): // a writer is blocked
		return End{Err: c.leaveCause()}
	}
}

// Leave detaches from the call. The guest then kills the call, unless it has an ID.
func (c *Call) Leave() { c.leave(nil) }

// HasTerminal reports whether the call has a terminal. It is known once the call has started.
func (c *Call) HasTerminal() bool { return c.terminal.Load() }

// PID returns the ID of the call's main process, or zero if that is unknown. It is set once the call has started.
func (c *Call) PID() int { return int(c.pid.Load()) }

// Resize changes the size of the call's terminal.
func (c *Call) Resize(size *pb.TerminalSize) { c.outbox.resize(size) }

// Signal sends a signal to a call that has started. It works after the client has left too.
func (c *Call) Signal(signal syscall.Signal) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.ctx), retry.Limit)
	defer cancel()
	request := &pb.SignalRequest{Id: []byte(c.config.ID), Token: c.token, Signal: int32(signal), RequestId: rand.Text()}
	var backoff retry.Backoff
	for {
		_, err := pb.NewCallServiceClient(c.route).Signal(ctx, request)
		if err == nil || c.bootEnded(err) { // a call that ended with its boot has no processes left
			return nil
		}
		if err := backoff.Wait(ctx, err); err != nil {
			return err
		}
	}
}

// run opens one stream after another, until the call has a result or the client leaves.
func (c *Call) run() error {
	if err := rpc.CheckStart(c.startRequest()); err != nil {
		return err
	}
	for {
		began := time.Now()
		err := c.attempt()
		c.backoff.ResetIfLongLived(began)
		switch {
		case c.end.Result != nil:
			return c.checkInputTaken()
		case c.ctx.Err() != nil:
			return c.leaveCause()
		case c.mayHaveBegun && c.bootEnded(err):
			// Without an ID there is no record of whether the call ran, so it must not start in another boot.
			c.end.Result = &pb.Result{Outcome: pb.Outcome_OUTCOME_INTERRUPTED, Reason: err.Error()}
			return nil
		}
		if err := c.backoff.Wait(c.ctx, err); err != nil {
			return cmp.Or(c.leaveCause(), err)
		}
	}
}

// bootEnded reports whether err means that the boot to which the call is bound has ended.
func (c *Call) bootEnded(err error) bool {
	return c.route.Boot != "" && errkind.Interrupted.Matches(err)
}

// leaveCause returns why the client has left the call, or nil if it has not.
func (c *Call) leaveCause() error { return cmp.Or(c.callerCtx.Err(), context.Cause(c.ctx)) }

// joins reports whether the client joins an existing call, and so adds to that call's input.
func (c *Call) joins() bool { return c.config.Command == nil }

var errInputUnused = fmt.Errorf("%w: the call has ended, and got none of this input", fs.ErrInvalid)

// checkInputTaken returns an error if the client joined with input, and the call ended without taking any.
func (c *Call) checkInputTaken() error {
	if c.joins() && c.config.Stdin != nil && !c.HasTerminal() && c.outbox.inputUnused(c.ctx) {
		return errInputUnused
	}
	return nil
}

var errNoResult = errors.New("the guest ended the call's stream without a result")
