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

// clientGrace is how long a client stays attached after its stream breaks.
const clientGrace = 10 * time.Second

// A client is attached to a call, which keeps for it the output that it has not consumed.
type client struct {
	token    string
	consumed int64
	streams  int // a new one can arrive before the last is seen to have broken
	lost     *time.Timer
	left     bool
	writer   *writer
}

// Run implements CallService.
func (s *Server) Run(stream pb.CallService_RunServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	start := first.GetStart()
	if err := rpc.CheckStart(start); err != nil {
		return err
	}
	c, client, err := s.join(start)
	if err != nil {
		return err
	}
	defer c.disconnect(client)

	ctx, fail := context.WithCancelCause(stream.Context())
	defer fail(nil)
	go func() {
		if err := c.receive(stream, client); errors.Is(err, io.EOF) {
			c.detach(client)
		} else {
			fail(err)
		}
	}()
	if err := c.send(ctx, stream, client, start.GetOffset()); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// receive applies a client's requests. It never waits for the process.
func (c *call) receive(stream pb.CallService_RunServer, client *client) error {
	for {
		message, err := stream.Recv()
		if err != nil {
			return err
		}
		c.update(func() {
			switch request := message.GetRequest().(type) {
			case *pb.RunRequest_Input:
				c.addInput(client.writer, request.Input)
			case *pb.RunRequest_Consumed:
				client.consumed = max(client.consumed, request.Consumed)
				c.trim()
			case *pb.RunRequest_Resize:
				if c.terminal != nil {
					resize(c.terminal, request.Resize)
				}
			}
		})
	}
}

// send streams the call to a client from an offset, and returns when that has left.
func (c *call) send(ctx context.Context, stream pb.CallService_RunServer, client *client, offset int64) error {
	var (
		announced bool
		taken     int64
		writer    = client.writer
	)
	for {
		c.mu.Lock()
		err := c.await(ctx, func() bool {
			news := !announced || offset < c.out.end || taken < c.in.takenFrom(writer)
			return client.left || writer.refusal != nil || c.started && news || c.result != nil && (news || !c.awaitsInput(writer))
		})
		var (
			response pb.RunResponse
			output   *pb.Output
			data     mem.Buffer
		)
		switch {
		case err != nil || client.left:
		case writer.refusal != nil:
			refusal := writer.refusal
			c.mu.Unlock()
			c.detach(client)
			return refusal
		case !announced && c.result.GetOutcome() != pb.Outcome_OUTCOME_NOT_STARTED:
			announced = true
			response.Response = &pb.RunResponse_Started{Started: &pb.Started{InputOffset: writer.joinedAt, Terminal: c.terminal != nil, Serial: c.serial.Load()}}
		case taken < c.in.takenFrom(writer):
			taken = c.in.takenFrom(writer)
			response.Response = &pb.RunResponse_InputTaken{InputTaken: taken}
		case offset < c.out.end:
			output, data, err = c.out.next(&offset)
			response.Response = &pb.RunResponse_Output{Output: output}
		default:
			response.Response = &pb.RunResponse_Result{Result: c.result}
		}
		c.mu.Unlock()

		if err != nil {
			return c.server.orStopping(err)
		}
		if response.Response != nil {
			if err := sendWith(stream, &response, data); err != nil {
				return err
			}
		}
		if response.Response == nil || response.GetResult() != nil {
			return c.awaitLeaving(ctx, client)
		}
	}
}

// awaitLeaving waits for the client to leave, and for a call that this kills to be dead.
func (c *call) awaitLeaving(ctx context.Context, client *client) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.await(ctx, func() bool { return client.left && (c.key.id != "" || c.result != nil) })
}

func (c *call) attach(start *pb.Start) *client {
	c.mu.Lock()
	defer c.mu.Unlock()
	token := string(start.GetToken())
	cl := c.clients[token]
	if cl == nil {
		cl = &client{token: token, consumed: start.GetOffset(), writer: c.writerFor(start)}
		c.clients[token] = cl
	}
	if cl.lost != nil {
		cl.lost.Stop()
	}
	cl.consumed = max(cl.consumed, start.GetOffset())
	cl.streams++
	c.streams++
	c.trim()
	c.changed.Broadcast()
	return cl
}

// disconnect notes the end of a stream, and gives a client that has not left some time to come back.
func (c *call) disconnect(client *client) {
	c.update(func() {
		c.streams--
		if client.streams--; client.streams == 0 && !client.left {
			c.awaitReturn(client, clientGrace)
		}
	})
}

// awaitReturn needs c.mu.
func (c *call) awaitReturn(client *client, limit time.Duration) {
	client.lost = time.AfterFunc(limit, func() { c.abandon(client) })
}

// Suspend keeps every client attached, however long it is away.
func (s *Server) Suspend() { s.excusedUntil.Store(new(time.Now().AddDate(100, 0, 0))) }

// Resume starts every client's grace period afresh.
func (s *Server) Resume() { s.excusedUntil.Store(new(time.Now().Add(clientGrace))) }

// abandon detaches a client, unless it has come back or is excused.
func (c *call) abandon(client *client) {
	c.update(func() {
		switch excused := c.server.excusedUntil.Load(); {
		case client.streams > 0:
		case excused != nil && time.Until(*excused) > 0:
			c.awaitReturn(client, min(time.Until(*excused), clientGrace))
		default:
			c.abandoned = c.key.id == ""
			c.in.remember(client.token, client.writer)
			c.drop(client)
		}
	})
	c.server.forgetIfDone(c)
}

func (c *call) detach(client *client) {
	c.update(func() { c.drop(client) })
	c.server.forgetIfDone(c)
}

// drop lets the call go on without a client, or kills it if it has no ID and is still running.
// The caller holds c.mu.
func (c *call) drop(client *client) {
	client.left = true
	delete(c.clients, client.token)
	if c.in.holder == client.writer {
		c.in.holder = nil
	}
	c.trim()
	if c.key.id == "" && !c.service && !c.exited {
		c.kill(errKilled)
	}
}

// trim drops the output that every client has consumed. The caller holds c.mu.
func (c *call) trim() {
	consumed := c.out.end
	for _, client := range c.clients {
		consumed = min(consumed, client.consumed)
	}
	c.out.trim(consumed)
}
