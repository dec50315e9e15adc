//go:build linux

package server

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A guest expects more of a call's client than a generated stub does by itself: a token, acknowledgements of output,
// input within a window, and a close after the result. The host supplies whatever a client leaves out.

// Run forwards a call's stream.
func (callService) Run(client pb.CallService_RunServer) error {
	first, err := client.Recv()
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	start := first.GetStart()
	if start == nil {
		return errkind.Invalid.Errorf("a call's first request must be a Start")
	}
	ctx, cancel := context.WithCancel(client.Context())
	defer cancel()
	guest, err := pb.NewCallServiceClient(guestConn{}).Run(ctx)
	if err != nil {
		return err
	}
	if start.GetAcknowledges() && len(start.GetToken()) > 0 {
		_ = guest.Send(first) // Recv reports the error
		return forwardBothWays(client, guest, cancel)
	}

	a := &assistedCall{client: client, guest: guest, simple: len(start.GetToken()) == 0, acknowledged: start.GetOffset()}
	if a.simple {
		start.Token = []byte(rand.Text()[:16])
		command := start.GetCommand()
		a.joins, a.hasStdin = command == nil, command.GetStdin() && !command.GetOpenStdin() && command.GetTerminal() == nil
	}
	_ = guest.Send(first) // Recv reports the error
	go func() {
		if err := a.forwardRequests(ctx); err != nil && !errors.Is(err, io.EOF) { // after io.EOF, guest.Recv has the status
			cancel()
		}
	}()
	return forward(guest.Recv, a.forwardResponse)
}

// An assistedCall is the stream of a client that doesn't acknowledge output.
type assistedCall struct {
	client   pb.CallService_RunServer
	guest    pb.CallService_RunClient
	simple   bool // the client has sent no token, so the host paces its input too
	joins    bool // the client adds to the input of a call that exists
	hasStdin bool // the client's close is the end of the call's input

	// These are used only by the goroutine that forwards responses.
	acknowledged   int64 // the offset in the last acknowledgement
	unacknowledged int   // the messages of output since then

	sending sync.Mutex // is held while sending to the guest
	closed  bool       // guarded by sending

	mu         cond.Mutex
	started    bool
	inputSent  int64 // the offset of a simple client's next input
	inputTaken int64
	ownAcks    bool // the client has sent an acknowledgement after all, as the first release of the library does
}

func (a *assistedCall) forwardRequests(ctx context.Context) error {
	for {
		request, err := a.client.Recv()
		switch {
		case errors.Is(err, io.EOF) && a.hasStdin:
			return a.sendInput(ctx, &pb.Input{Eof: true})
		case errors.Is(err, io.EOF) && !a.simple:
			a.closeSend()
		case err != nil:
		case a.simple && request.GetInput() != nil:
			a.hasStdin = a.hasStdin && !request.GetInput().GetEof()
			err = a.sendInput(ctx, request.GetInput())
		default:
			_, isAck := request.GetRequest().(*pb.RunRequest_Consumed)
			a.update(func() { a.ownAcks = a.ownAcks || isAck })
			err = a.send(request)
		}
		if err != nil {
			return err
		}
	}
}

// sendInput gives a simple client's input its offsets, and sends it as fast as the guest takes it.
func (a *assistedCall) sendInput(ctx context.Context, input *pb.Input) error {
	for data := range slices.Chunk(input.GetData(), protocol.MaxChunk) {
		if err := a.sendInWindow(ctx, &pb.Input{Data: data}); err != nil {
			return err
		}
	}
	if input.GetEof() {
		return a.sendInWindow(ctx, &pb.Input{Eof: true})
	}
	return nil
}

func (a *assistedCall) sendInWindow(ctx context.Context, input *pb.Input) error {
	size := int64(len(input.GetData()))
	a.mu.Lock()
	err := a.mu.WaitUntil(ctx, func() bool { return a.started && a.inputSent+size-a.inputTaken <= protocol.Window })
	input.Offset = a.inputSent
	a.inputSent += size
	a.mu.Unlock()
	if err != nil {
		return err
	}
	return a.send(&pb.RunRequest{Request: &pb.RunRequest_Input{Input: input}})
}

// forwardResponse acknowledges output once the client's stream has taken it, so a slow client still slows the process.
func (a *assistedCall) forwardResponse(response *pb.RunResponse) error {
	if err := a.client.Send(response); err != nil {
		return err
	}
	switch r := response.GetResponse().(type) {
	case *pb.RunResponse_Started:
		a.update(func() {
			if a.joins && !a.started {
				a.inputSent, a.inputTaken = r.Started.GetInputOffset(), r.Started.GetInputOffset()
			}
			a.started = true
		})
	case *pb.RunResponse_InputTaken:
		a.update(func() { a.inputTaken = r.InputTaken })
	case *pb.RunResponse_Output:
		a.acknowledge(r.Output)
	case *pb.RunResponse_Result:
		a.closeSend()
	}
	return nil
}

func (a *assistedCall) acknowledge(output *pb.Output) {
	const maxBytes, maxMessages = 512 << 10, 1024 // later than a client's own acknowledgement would come
	end := output.GetOffset() + int64(len(output.GetData())) + output.GetLost()
	a.unacknowledged++
	a.mu.Lock()
	ownAcks := a.ownAcks
	a.mu.Unlock()
	if !ownAcks && (end-a.acknowledged >= maxBytes || a.unacknowledged >= maxMessages) {
		a.acknowledged, a.unacknowledged = end, 0
		_ = a.send(&pb.RunRequest{Request: &pb.RunRequest_Consumed{Consumed: end}}) // Recv reports the error
	}
}

func (a *assistedCall) update(change func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change()
	a.mu.Broadcast()
}

func (a *assistedCall) send(request *pb.RunRequest) error {
	a.sending.Lock()
	defer a.sending.Unlock()
	if a.closed {
		return io.EOF
	}
	return a.guest.Send(request)
}

// closeSend detaches from the call.
func (a *assistedCall) closeSend() {
	a.sending.Lock()
	defer a.sending.Unlock()
	a.closed = true
	_ = a.guest.CloseSend()
}
