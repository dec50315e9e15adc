package callstream

import (
	"context"
	"io"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/waxvm/waxvm/host/internal/route"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

var errLost = status.Error(codes.Unavailable, "lost")

// A fakeServer hands each RPC to the test, which plays the host and the guest.
type fakeServer struct {
	t    *testing.T
	rpcs chan *fakeRPC
}

func newFakeServer(t *testing.T) *fakeServer {
	return &fakeServer{t: t, rpcs: make(chan *fakeRPC, 16)}
}

func (s *fakeServer) route() route.Route { return route.Route{Server: s, Session: "box"} }

func (s *fakeServer) NewStream(ctx context.Context, _ *grpc.StreamDesc, method string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	r := &fakeRPC{ctx: ctx, method: method, requests: make(chan proto.Message, 1024), responses: make(chan proto.Message, 1024)}
	s.rpcs <- r
	return r, nil
}

func (s *fakeServer) Invoke(ctx context.Context, method string, request, reply any, _ ...grpc.CallOption) error {
	stream, _ := s.NewStream(ctx, nil, method)
	_ = stream.SendMsg(request) // never fails
	return stream.RecvMsg(reply)
}

// accept returns the client's next RPC, which must be of the given method.
func (s *fakeServer) accept(method string) *fakeRPC {
	s.t.Helper()
	r := <-s.rpcs
	if r.method != method {
		s.t.Fatalf("the client called %s, want %s", r.method, method)
	}
	return r
}

// answerWake answers the client's next RPC, which must be a wake.
func (s *fakeServer) answerWake(boot string) *fakeRPC {
	s.t.Helper()
	r := s.accept(pb.SessionService_WakeSession_FullMethodName)
	r.responses <- &pb.WakeSessionResponse{Boot: boot, SessionId: "id-1"}
	return r
}

// acceptRun returns the client's next RPC, which must be a Run stream, and its first request.
func (s *fakeServer) acceptRun() (*fakeRPC, *pb.Start) {
	s.t.Helper()
	r := s.accept(pb.CallService_Run_FullMethodName)
	return r, r.receive().GetStart()
}

// A fakeRPC is a grpc.ClientStream for the client. The test uses its unexported methods.
type fakeRPC struct {
	grpc.ClientStream
	ctx                 context.Context
	method              string
	requests, responses chan proto.Message
	err                 error // set before responses is closed
}

func (r *fakeRPC) Context() context.Context { return r.ctx }

func (r *fakeRPC) SendMsg(message any) error {
	r.requests <- proto.Clone(message.(proto.Message))
	return nil
}

func (r *fakeRPC) CloseSend() error {
	close(r.requests)
	return nil
}

func (r *fakeRPC) RecvMsg(message any) error {
	select {
	case response, ok := <-r.responses:
		if !ok {
			return r.err
		}
		proto.Merge(message.(proto.Message), response)
		return nil
	case <-r.ctx.Done():
		return status.FromContextError(r.ctx.Err()).Err()
	}
}

func (r *fakeRPC) header(key string) string {
	header, _ := metadata.FromOutgoingContext(r.ctx)
	return strings.Join(header.Get(key), ",")
}

// receive returns the next request of a Run stream, or nil once the client has closed its side.
func (r *fakeRPC) receive() *pb.RunRequest {
	request, _ := (<-r.requests).(*pb.RunRequest)
	return request
}

// end ends the RPC with an error, after the responses so far.
func (r *fakeRPC) end(err error) {
	r.err = err
	close(r.responses)
}

func (r *fakeRPC) sendStarted(started *pb.Started) {
	r.responses <- &pb.RunResponse{Response: &pb.RunResponse_Started{Started: started}}
}

func (r *fakeRPC) sendOutput(output *pb.Output) {
	r.responses <- &pb.RunResponse{Response: &pb.RunResponse_Output{Output: output}}
}

func (r *fakeRPC) sendInputTaken(offset int64) {
	r.responses <- &pb.RunResponse{Response: &pb.RunResponse_InputTaken{InputTaken: offset}}
}

// exit sends a successful result and ends the stream.
func (r *fakeRPC) exit() {
	r.responses <- &pb.RunResponse{Response: &pb.RunResponse_Result{Result: &pb.Result{Outcome: pb.Outcome_OUTCOME_EXITED}}}
	r.end(io.EOF)
}
