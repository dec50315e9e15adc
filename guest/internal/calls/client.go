//go:build linux

package calls

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc/mem"

	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// clientGrace is how long a client stays attached after its stream breaks. After that, the client expires.
const clientGrace = 10 * time.Second

// A client is attached to a call. The call keeps all output that the client has not consumed.
// A client is known by its token, so it can reconnect on a new stream. The call's mutex guards all fields.
type client struct {
	token      string
	consumed   int64       // the client has acknowledged the output before this offset
	streams    int         // can exceed 1, if the client reconnects before its old stream is seen to break
	graceTimer *time.Timer // runs while the client has no stream
	detached   bool
	owner      bool // the call is killed if this client detaches, even if it has an ID
	cursor     *inputCursor
}

// Run implements CallService.
//
// A client detaches by closing its side of the stream, which kills a running call that has no ID. Closing
// does not mean EOF on stdin: the client sends that as Input.eof. If the stream breaks instead, the client
// stays attached for clientGrace.
func (s *Server) Run(stream pb.CallService_RunServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	start := first.GetStart()
	if err := rpc.CheckStart(start); err != nil {
		return err
	}
	c, client, err := s.attachOrStart(start)
	if err != nil {
		return err
	}
	defer c.disconnect(client)

	ctx, fail := context.WithCancelCause(stream.Context())
	defer fail(nil)
	goReused(func() {
		if err := c.receive(stream, client); errors.Is(err, io.EOF) {
			c.detach(client)
		} else {
			fail(err)
		}
	})
	if err := c.send(ctx, stream, client, start.GetOffset()); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// receive applies a client's requests until its stream ends. It never blocks on the process.
func (c *call) receive(stream pb.CallService_RunServer, client *client) error {
	for {
		message, err := stream.Recv()
		if err != nil {
			return err
		}
		c.update(func() {
			switch request := message.GetRequest().(type) {
			case *pb.RunRequest_Input:
				c.addInput(client.cursor, request.Input)
			case *pb.RunRequest_Consumed:
				client.consumed = max(client.consumed, request.Consumed)
				c.trimOutput()
			case *pb.RunRequest_Resize:
				if c.terminal != nil {
					resize(c.terminal, request.Resize)
				}
			}
		})
	}
}

// sendProgress is what has been sent on one stream.
type sendProgress struct {
	started      bool  // Started has been sent
	inputTaken   int64 // the last InputTaken that was sent
	outputOffset int64 // of the next output to send
}

// nextResponse returns these errors when a client gets no more responses.
var (
	errDetached     = errors.New("the client has detached")
	errInputRefused = errors.New("the client's input was refused")
)

// send sends a client the call's start, its output from offset on, how much input has been taken, and
// finally its result. It returns once the client has detached.
func (c *call) send(ctx context.Context, stream pb.CallService_RunServer, client *client, offset int64) error {
	sent := sendProgress{outputOffset: offset}
	for {
		response, data, err := c.nextResponse(ctx, client, &sent)
		switch {
		case errors.Is(err, errDetached):
			return c.waitForDetach(ctx, client)
		case errors.Is(err, errInputRefused):
			return c.refuse(client)
		case err != nil:
			return c.server.preferShutdownErr(err)
		}
		if err := sendWith(stream, response, data); err != nil {
			return err
		}
		if response.GetResult() != nil {
			return c.waitForDetach(ctx, client)
		}
	}
}

// nextResponse waits until a response is due to the client, returns the response, and counts it in sent.
// The caller must pass the response and the data to sendWith.
func (c *call) nextResponse(ctx context.Context, client *client, sent *sendProgress) (*pb.RunResponse, mem.Buffer, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	cursor := client.cursor
	for {
		switch {
		case client.detached:
			return nil, nil, errDetached
		case cursor.err != nil:
			return nil, nil, errInputRefused
		case !c.started && c.result == nil: // the call is still starting
		case !sent.started && c.result.GetOutcome() != pb.Outcome_OUTCOME_NOT_STARTED:
			sent.started = true
			started := &pb.Started{
				InputOffset: cursor.attachOffset, Terminal: c.terminal != nil, Serial: c.serial.Load(), TakesRestart: true, Pid: c.pid,
			}
			return &pb.RunResponse{Response: &pb.RunResponse_Started{Started: started}}, nil, nil
		case sent.inputTaken < c.in.updateTakenOffset(cursor):
			sent.inputTaken = cursor.takenOffset
			return &pb.RunResponse{Response: &pb.RunResponse_InputTaken{InputTaken: sent.inputTaken}}, nil, nil
		case sent.outputOffset < c.out.end:
			output, data, err := c.out.next(&sent.outputOffset)
			return &pb.RunResponse{Response: &pb.RunResponse_Output{Output: output}}, data, err
		case c.result != nil && !c.needsMoreInput(cursor):
			return &pb.RunResponse{Response: &pb.RunResponse_Result{Result: c.result}}, nil, nil
		}
		if err := c.waitForChange(ctx); err != nil {
			return nil, nil, err
		}
	}
}

// waitForDetach waits for the client to detach. If that kills the call, it
// also waits for the result.
func (c *call) waitForDetach(ctx context.Context, client *client) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.waitLocked(ctx, func() bool { return client.detached && (!c.endsWith(client) || c.result != nil) })
}

// attach adds a stream to the client that has start's token. It creates the client if the token is new.
func (c *call) attach(start *pb.Start) *client {
	c.mu.Lock()
	defer c.mu.Unlock()
	token := string(start.GetToken())
	cl := c.clients[token]
	if cl == nil {
		cl = &client{token: token, consumed: start.GetOffset(), cursor: c.cursorFor(start), owner: start.GetCommand().GetKillOnDetach()}
		c.clients[token] = cl
	}
	if cl.graceTimer != nil {
		cl.graceTimer.Stop()
	}
	cl.consumed = max(cl.consumed, start.GetOffset())
	cl.streams++
	c.streams++
	c.trimOutput()
	c.changed.Broadcast()
	return cl
}

// disconnect handles the end of a stream. A client that has not detached gets clientGrace to reconnect.
func (c *call) disconnect(client *client) {
	c.update(func() {
		c.streams--
		client.streams--
		if client.streams == 0 && !client.detached {
			c.startGraceTimer(client, clientGrace)
		}
	})
}

// startGraceTimer calls expireClient after the limit. The caller holds c.mu.
func (c *call) startGraceTimer(client *client, limit time.Duration) {
	client.graceTimer = time.AfterFunc(limit, func() { c.expireClient(client) })
}

// Suspend keeps every disconnected client attached until Resume.
func (s *Server) Suspend() { s.keepClientsUntil.Store(new(time.Now().AddDate(100, 0, 0))) }

// Resume gives every disconnected client a full grace period again.
func (s *Server) Resume() { s.keepClientsUntil.Store(new(time.Now().Add(clientGrace))) }

// expireClient detaches a client whose grace period has ended. It does nothing if the client has
// reconnected, and waits longer if Suspend or Resume has extended the period.
func (c *call) expireClient(client *client) {
	c.update(func() {
		switch keepUntil := c.server.keepClientsUntil.Load(); {
		case client.streams > 0:
		case keepUntil != nil && time.Until(*keepUntil) > 0:
			c.startGraceTimer(client, min(time.Until(*keepUntil), clientGrace))
		default:
			c.clientExpired = c.key.id == ""
			c.in.keepExpiredCursor(client.token, client.cursor)
			c.removeClient(client)
		}
	})
	c.server.forgetIfDone(c)
}

// detach removes a client that has finished with the call.
func (c *call) detach(client *client) {
	c.update(func() { c.removeClient(client) })
	c.server.forgetIfDone(c)
}

// refuse detaches a client whose input was refused, and returns why. The server remembers that, in case the answer is lost.
func (c *call) refuse(client *client) error {
	err := client.cursor.err // needs no lock, since it never changes once it is set
	s := c.server
	s.mu.Lock()
	s.refusals = append(s.refusals[max(0, len(s.refusals)+1-maxRefusals):], refusal{c.key, client.token, err})
	s.mu.Unlock()
	c.detach(client)
	return err
}

// endsWith reports whether the call is killed when a client detaches.
func (c *call) endsWith(client *client) bool { return c.key.id == "" || client.owner }

// removeClient detaches a client. If the call is still running, ends with that client and is not the harness,
// removeClient also abandons it. The caller holds c.mu.
func (c *call) removeClient(client *client) {
	client.detached = true
	delete(c.clients, client.token)
	if c.in.activeCursor == client.cursor {
		c.in.activeCursor = nil
	}
	c.trimOutput()
	if c.endsWith(client) && !c.isHarness() && !c.exited {
		c.abandon()
	}
}

// trimOutput drops from memory the output that every client has consumed. The caller holds c.mu.
func (c *call) trimOutput() {
	consumed := c.out.end
	for _, client := range c.clients {
		consumed = min(consumed, client.consumed)
	}
	c.out.trim(consumed)
}
