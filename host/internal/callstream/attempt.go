package callstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/host/internal/route"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// maxInputOffset bounds the input offset that a guest may report, so that adding to it can't overflow.
const maxInputOffset = 1 << 62

// attempt runs the call over one stream. It returns nil if the call has a result.
func (c *Call) attempt() error {
	isFirst := !c.attempted
	c.attempted = true
	if last, ok := c.route.InLastBoot(); ok && isFirst && c.ctx.Err() == nil {
		// The session is usually still awake. If the call is refused, nothing has happened, and a wake sorts out why.
		unbound := c.route
		c.bind(last, last.Boot)
		last.IfAwake = true
		if err := c.runStream(last); c.mayHaveBegun || c.ctx.Err() != nil {
			return err
		}
		c.route = unbound
	}
	if !c.mayHaveBegun {
		if err := c.wake(); err != nil {
			return err
		}
	}
	return c.runStream(c.route)
}

func (c *Call) runStream(to route.Route) error {
	// The stream outlives c.ctx by up to leaveTimeout. That lets the client close its side in good order,
	// which is how the guest tells leaving from a lost connection.
	ctx, cancel := context.WithCancel(context.WithoutCancel(c.ctx))
	stream, err := c.openStream(ctx, to, cancel)
	if err != nil {
		cancel()
		return err
	}
	stopLeaveTimer := context.AfterFunc(c.ctx, func() { time.AfterFunc(leaveTimeout, cancel) })

	start := c.startRequest()
	_ = stream.Send(&pb.RunRequest{Request: &pb.RunRequest_Start{Start: start}}) // Recv reports the error
	senderDone := make(chan struct{})
	go func() {
		defer close(senderDone)
		c.outbox.send(c.ctx, stream)
	}()

	err = c.receive(stream, start.GetOffset())
	if err == nil {
		// The guest ends the stream once the client has left. The caller does not need to wait for that.
		go func() {
			defer cancel()
			_, _ = stream.Recv()
		}()
		return nil
	}
	if retry.LostConnection(err) {
		c.mayHaveBegun = true
	}
	c.outbox.setConnected(false)
	stopLeaveTimer()
	cancel()
	<-senderDone
	return err
}

// wake wakes the session and binds the call to it.
//
// Opening a stream would wake the session too. A separate RPC carries the caller's deadline to the host's queue,
// and lets the caller cancel during a boot without the call ever starting.
func (c *Call) wake() error {
	bound, boot, err := c.route.Wake(c.ctx)
	if err == nil {
		c.bind(bound, boot)
	}
	return err
}

// bind ties the call to the session of a route. A call without an ID is also tied to a boot.
func (c *Call) bind(to route.Route, boot string) {
	c.route, c.route.Boot = to, ""
	if c.config.ID == "" {
		c.route.Boot = boot
	}
}

// openStream opens a Run stream with ctx. It calls cancel if the client leaves before the stream is open.
func (c *Call) openStream(ctx context.Context, to route.Route, cancel func()) (pb.CallService_RunClient, error) {
	if c.hasStarted() {
		// Reconnecting must not undo a pause. Only new input resumes the session.
		to.NoResume = true
		go c.resumeOnInput(ctx)
	}
	stop := context.AfterFunc(c.ctx, cancel)
	stream, err := pb.NewCallServiceClient(to).Run(ctx, withBuffers)
	if left := !stop(); left || err != nil {
		return nil, cmp.Or(err, c.ctx.Err())
	}
	return stream, nil
}

// resumeOnInput resumes a paused session as soon as there is input for the call.
func (c *Call) resumeOnInput(ctx context.Context) {
	for c.outbox.waitForPendingInput(ctx) {
		if _, _, err := c.route.Wake(ctx); err == nil {
			return
		}
		if !cond.Sleep(ctx, time.Second) { // the host may have capacity by then
			return
		}
	}
}

// startRequest returns the first request of a new stream.
func (c *Call) startRequest() *pb.Start {
	return &pb.Start{
		Id:      []byte(c.config.ID),
		Token:   c.token,
		Command: c.config.Command,
		Offset:  c.inbox.resumeOffset(),
		Serial:  c.serial,

		Acknowledges: true,
	}
}

// receive handles the responses of a stream whose output begins at offset. It returns nil if the call has a result.
func (c *Call) receive(stream pb.CallService_RunClient, offset int64) error {
	for {
		message, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return errNoResult
		}
		if err != nil {
			return err
		}
		if c.ctx.Err() != nil {
			continue // the client has left, and the end of the stream shows that the guest has acted on that
		}
		c.mayHaveBegun = true
		c.backoff.Reset()

		switch response := message.GetResponse().(type) {
		case *pb.RunResponse_Started:
			if err := c.handleStarted(response.Started); err != nil {
				return err
			}
		case *pb.RunResponse_InputTaken:
			c.outbox.setInputTaken(response.InputTaken)
		case *pb.RunResponse_Output:
			output, err := checkOutput(response.Output, offset)
			if err != nil {
				c.inbox.flush()
				c.leave(err)
				continue
			}
			offset = output.End()
			c.inbox.put(output)
		case *pb.RunResponse_Result:
			c.inbox.flush()
			if c.ctx.Err() == nil {
				c.end.Result = cmp.Or(response.Result, new(pb.Result))
				return nil
			}
		}
	}
}

func (c *Call) handleStarted(started *pb.Started) error {
	if command := c.config.Command; (command.GetRestart() || command.GetPort() != 0) && !started.GetTakesRestart() {
		return errors.New("the service has started, but its VM was booted by an older waxvm, and will neither restart it nor wait for its port; " +
			"put the session to sleep, and start the service again")
	}
	// A client that joins adds to the input so far. A client that repeats the command sends its input
	// from the beginning, and the guest compares that with what the call has already received.
	var inputOffset int64
	if c.joins() {
		inputOffset = started.GetInputOffset()
	}
	if inputOffset < 0 || inputOffset > maxInputOffset {
		return fmt.Errorf("the guest claims that the call has had %d bytes of input", inputOffset)
	}
	if c.config.Stdin != nil && !c.hasStarted() {
		c.outbox.startInput(c.ctx, c.config.Stdin, inputOffset, c.leave)
	}
	c.serial = started.GetSerial()
	c.terminal.Store(started.GetTerminal())
	c.pid.CompareAndSwap(0, max(started.GetPid(), 0)) // after a crash, the next boot no longer knows the PID
	c.markStarted()
	c.outbox.setConnected(true)
	return nil
}
