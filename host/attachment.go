package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// leaveLimit is how long leaving a call may take: for the guest to confirm, and for a Write to return.
const leaveLimit = 2 * time.Second

const (
	maxGaps        = 1024
	maxInputOffset = 1 << 62 // leaves room to count on without overflow
)

// An attachment is a Cmd's hold on its call. It outlasts any one stream to the guest.
type attachment struct {
	cmd     *Cmd
	start   *pb.Start // its Offset follows the current stream
	inbox   *inbox
	outbox  *outbox
	ctx     context.Context // its end leaves the call
	leave   context.CancelCauseFunc
	started chan struct{}
	done    chan struct{}

	announce func() // closes started
	boot     string // the one to which a call without an ID is bound; fixed once started
	reached  bool   // whether a Start may have reached that boot
	redialer retry.Backoff
	terminal atomic.Bool
	ending
}

// An ending is what an attachment came to. It has a result if the call had one before the Cmd left it.
type ending struct {
	result *Result
	gaps   []Gap
	err    error
}

var errNoResult = errors.New("the guest ended the call's stream without a result")

func attach(c *Cmd, start *pb.Start) *attachment {
	a := &attachment{cmd: c, start: start, outbox: newOutbox(), started: make(chan struct{}), done: make(chan struct{})}
	a.ctx, a.leave = context.WithCancelCause(c.ctx)
	a.inbox = newInbox(start.GetOffset(), a.deliver)
	a.announce = sync.OnceFunc(func() { close(a.started) })
	context.AfterFunc(a.ctx, func() { closeAll(c.afterCall) })
	go func() {
		defer close(a.done)
		defer a.leave(nil)
		defer a.inbox.flush()
		if a.err = rpc.CheckStart(start); a.err == nil {
			a.err = a.follow()
		}
	}()
	return a
}

// follow streams the call until it has a result or the Cmd leaves it.
func (a *attachment) follow() error {
	for {
		began := time.Now()
		err := a.attempt()
		a.redialer.ResetIfLongLived(began)
		switch {
		case a.result != nil:
			return a.checkInputTaken()
		case a.ctx.Err() != nil:
			return a.whyLeft()
		case a.boot != "" && a.reached && errkind.Interrupted.Matches(err):
			// Only an ID could tell whether it ran, so it must not be started again.
			a.result = resultOf(&pb.Result{Outcome: pb.Outcome_OUTCOME_INTERRUPTED, Reason: status.Convert(err).Message()})
			return nil
		}
		if err := a.redialer.Wait(a.ctx, err); err != nil {
			return cmp.Or(a.whyLeft(), err)
		}
	}
}

// checkInputTaken fails if the Cmd was to add input to a call that ended without taking any of it.
func (a *attachment) checkInputTaken() error {
	if a.cmd.joins && a.cmd.Stdin != nil && !a.terminal.Load() && a.outbox.cameTooLate(a.ctx) {
		return fmt.Errorf("%w: the call has ended, and got none of this input", fs.ErrInvalid)
	}
	return nil
}

// whyLeft returns why the Cmd has left the call, or nil if it hasn't.
func (a *attachment) whyLeft() error { return cmp.Or(a.cmd.ctx.Err(), context.Cause(a.ctx)) }

// attempt follows the call over one stream.
func (a *attachment) attempt() error {
	// The stream will have no deadline, and a queue can honour only one that it is told.
	if _, hurried := a.ctx.Deadline(); !a.reached && (hurried || len(a.start.GetId()) == 0) {
		boot, err := a.cmd.session.wake(a.ctx)
		if err != nil {
			return err
		}
		if len(a.start.GetId()) == 0 {
			a.boot = boot
		}
	}
	// The stream outlives a.ctx by a little, so that leaving can be told from a lost connection.
	ctx, cancel := context.WithCancel(context.WithoutCancel(a.ctx))
	stopCanceling := context.AfterFunc(a.ctx, cancel)
	route := a.cmd.session.route(ctx, a.boot)
	select {
	case <-a.started:
		route = patiently(route)
		go a.wakeForInput(ctx)
	default:
	}
	stream, err := a.cmd.session.calls().Run(route)
	if !stopCanceling() || err != nil {
		cancel()
		return cmp.Or(err, a.ctx.Err())
	}
	stopCanceling = context.AfterFunc(a.ctx, func() { time.AfterFunc(leaveLimit, cancel) })

	a.start.Offset = a.inbox.undelivered()
	_ = stream.Send(&pb.RunRequest{Request: &pb.RunRequest_Start{Start: proto.CloneOf(a.start)}}) // Recv has the error
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		a.outbox.send(a.ctx, stream)
	}()
	if err = a.receive(stream); a.result != nil {
		go func() { // the caller needn't wait for the goodbyes
			defer cancel()
			_, _ = stream.Recv()
		}()
		return nil
	}
	a.reached = a.reached || retry.LostConnection(err)
	a.outbox.setLive(false)
	stopCanceling()
	cancel()
	<-sent
	return err
}

// wakeForInput resumes a session that is paused as soon as there is input for the call.
func (a *attachment) wakeForInput(ctx context.Context) {
	for a.outbox.awaitInput(ctx) {
		if _, err := a.cmd.session.wake(ctx); err == nil {
			return
		}
		select { // the host may have room later
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
	}
}

// receive handles a stream's responses, up to the result or an error.
func (a *attachment) receive(stream pb.CallService_RunClient) error {
	for {
		message, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return errNoResult
		}
		if err != nil {
			return err
		}
		if a.ctx.Err() != nil {
			continue // to the end of the stream, by when the guest has acted on our leaving
		}
		a.reached = true
		a.redialer.Reset()
		switch response := message.GetResponse().(type) {
		case *pb.RunResponse_Started:
			// A call that is started again gets its input again, and compares it with what it has had.
			var inputOffset int64
			if a.cmd.joins {
				inputOffset = response.Started.GetInputOffset()
			}
			if inputOffset < 0 || inputOffset > maxInputOffset {
				return fmt.Errorf("the guest claims that the call has had %d bytes of input", inputOffset)
			}
			a.outbox.startInput(a.ctx, a.cmd.Stdin, inputOffset, a.leave)
			a.start.Serial = response.Started.GetSerial()
			a.terminal.Store(response.Started.GetTerminal())
			a.announce()
			a.outbox.setLive(true)
		case *pb.RunResponse_InputTaken:
			a.outbox.inputTaken(response.InputTaken)
		case *pb.RunResponse_Output:
			if a.start.Offset, err = advance(a.start.GetOffset(), response.Output); err != nil {
				a.inbox.flush()
				a.leave(err)
				continue
			}
			a.inbox.put(eventOf(response.Output))
		case *pb.RunResponse_Result:
			if a.inbox.flush(); a.ctx.Err() == nil {
				a.result = resultOf(response.Result)
				return nil
			}
		}
	}
}

// deliver gives output to the Cmd, unless that has left, and leaves if it can't.
func (a *attachment) deliver(output Event) {
	if a.ctx.Err() != nil {
		return
	}
	if err := a.write(output); err != nil {
		a.leave(err)
	}
}

func (a *attachment) write(output Event) error {
	if a.cmd.onOutput != nil {
		a.cmd.onOutput(output)
	}
	w := a.cmd.Stdout
	if output.Stderr {
		w = a.cmd.Stderr
	}
	if w != nil && len(output.Data) > 0 {
		if n, err := w.Write(output.Data); err != nil || n < len(output.Data) {
			return fmt.Errorf("write the call's output: %w", cmp.Or(err, io.ErrShortWrite))
		}
	}
	if output.Lost > 0 {
		if len(a.gaps) == maxGaps {
			return fmt.Errorf("the guest reported over %d gaps in the output", maxGaps)
		}
		a.gaps = append(a.gaps, Gap{output.Offset, output.Lost})
	}
	a.outbox.outputConsumed(output.Next())
	return nil
}

// advance returns the offset after output, which must be what comes at offset.
func advance(offset int64, output *pb.Output) (int64, error) {
	next := offset + int64(len(output.GetData())) + output.GetLost()
	if output.GetOffset() != offset || output.GetLost() < 0 || next <= offset {
		return 0, fmt.Errorf("the guest sent output for offset %d when %d was due", output.GetOffset(), offset)
	}
	return next, nil
}

func (a *attachment) wait() ending {
	<-a.ctx.Done()
	select {
	case <-a.done:
		return a.ending
	case <-time.After(leaveLimit + leaveLimit/10):
		return ending{err: a.whyLeft()}
	}
}

func (a *attachment) signal(signal syscall.Signal) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(a.ctx), retry.Limit)
	defer cancel()
	request := &pb.SignalRequest{Id: a.start.GetId(), Token: a.start.GetToken(), Signal: int32(signal)}
	for r := new(retry.Backoff); ; {
		_, err := a.cmd.session.calls().Signal(a.cmd.session.route(ctx, a.boot), request)
		// A call without an ID has ended with its boot, and then there is nothing left to signal.
		if err == nil || a.boot != "" && errkind.Interrupted.Matches(err) {
			return nil
		}
		if err := r.Wait(ctx, err); err != nil {
			return err
		}
	}
}
