package bypass

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A fakeGuest lets a test play the guest, on both gRPC and its bypasses.
type fakeGuest struct {
	intercept grpc.StreamClientInterceptor
	bypasses  chan net.Conn // each has sent the number 7
}

func newFakeGuest(t *testing.T) *fakeGuest {
	g := &fakeGuest{bypasses: make(chan net.Conn, 2*maxBypasses)}
	g.intercept = Interceptor(func(context.Context, uint32) (net.Conn, error) {
		ours, theirs := net.Pipe()
		go func() {
			var number uint64
			if err := binary.Read(theirs, binary.LittleEndian, &number); err != nil || number != 7 {
				t.Errorf("the host accepted the offer %d, %v", number, err)
			}
			g.bypasses <- theirs
		}()
		return ours, nil
	})
	return g
}

// A fakeStream is the gRPC side of a stream. Each response is a message or an error.
type fakeStream struct {
	grpc.ClientStream
	ctx       context.Context
	responses chan any
	requests  []*pb.WriteRequest
}

func (s *fakeStream) RecvMsg(message any) error {
	select {
	case response := <-s.responses:
		if err, failed := response.(error); failed {
			return err
		}
		proto.Merge(message.(proto.Message), response.(proto.Message))
		return nil
	case <-s.ctx.Done():
		return status.FromContextError(s.ctx.Err()).Err()
	}
}

func (s *fakeStream) SendMsg(message any) error {
	s.requests = append(s.requests, proto.CloneOf(message.(*pb.WriteRequest)))
	return nil
}

func (*fakeStream) CloseSend() error { return nil }

func (g *fakeGuest) open(ctx context.Context, method string) (grpc.ClientStream, *fakeStream) {
	inner := &fakeStream{ctx: ctx, responses: make(chan any, 8)}
	stream, _ := g.intercept(ctx, nil, nil, method, func(context.Context, *grpc.StreamDesc, *grpc.ClientConn, string, ...grpc.CallOption) (grpc.ClientStream, error) {
		return inner, nil
	})
	return stream, inner
}

// run opens a call's stream, on which the guest sends these marks.
func (g *fakeGuest) run(ctx context.Context, t *testing.T, marks ...*pb.Bypass) (grpc.ClientStream, *fakeStream) {
	t.Helper()
	stream, inner := g.open(ctx, pb.CallService_Run_FullMethodName)
	for _, mark := range marks {
		inner.responses <- &pb.RunResponse{Bypass: mark}
		var response pb.RunResponse
		if err := stream.RecvMsg(&response); err != nil || response.GetBypass() != nil {
			t.Fatalf("the client got %v, %v", &response, err)
		}
	}
	synctest.Wait()
	return stream, inner
}

var offer, last = &pb.Bypass{Offer: 7}, &pb.Bypass{Last: true}

func TestOutputEndsWithTheStreamsStatus(t *testing.T) {
	refusal := errkind.Invalid.Errorf("refused")
	for name, c := range map[string]struct {
		end  func(bypass net.Conn, status chan<- any)
		want error
	}{
		"a good end":       {func(bypass net.Conn, status chan<- any) { status <- io.EOF; _ = rpc.WriteEndFrame(bypass) }, io.EOF},
		"an error":         {func(bypass net.Conn, status chan<- any) { _ = rpc.WriteEndFrame(bypass); status <- refusal }, refusal},
		"a lost bypass":    {func(bypass net.Conn, _ chan<- any) { bypass.Close() }, errLost},
		"a lost stream":    {func(_ net.Conn, to chan<- any) { to <- status.Error(codes.Unavailable, "lost") }, errLost},
		"a late message":   {func(_ net.Conn, status chan<- any) { status <- new(pb.RunResponse) }, errLost},
		"an endless frame": {func(bypass net.Conn, _ chan<- any) { _ = rpc.WriteFrameHead(bypass, new(pb.RunResponse), 1<<30) }, errLost},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g := newFakeGuest(t)
				stream, inner := g.run(t.Context(), t, offer, last)
				go func() {
					bypass := <-g.bypasses
					_ = rpc.WriteFrameHead(bypass, &pb.RunResponse{Response: &pb.RunResponse_Output{Output: &pb.Output{Offset: 5}}}, 4)
					_, _ = io.WriteString(bypass, "data")
					c.end(bypass, inner.responses)
				}()
				var response pb.RunResponse
				if err := stream.RecvMsg(&response); err != nil || response.GetOutput().GetOffset() != 5 || string(response.GetOutput().GetData()) != "data" {
					t.Errorf("got %v, %v", &response, err)
				}
				if err := stream.RecvMsg(&response); !errors.Is(err, c.want) {
					t.Errorf("got %v, want %v", err, c.want)
				}
			})
		})
	}
	if !retry.LostConnection(errLost) {
		t.Error("a client would not resume after a lost bypass")
	}
}

func TestAGuestGetsFewConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newFakeGuest(t)
		wantConnections := func(want int) {
			t.Helper()
			if len(g.bypasses) != want {
				t.Fatalf("the host made %d connections, want %d", len(g.bypasses), want)
			}
		}
		first, endFirst := context.WithCancel(t.Context())
		g.run(first, t, offer, offer)
		wantConnections(1)
		for range maxBypasses - 1 {
			g.run(t.Context(), t, offer)
		}
		stream, inner := g.run(t.Context(), t, offer)
		wantConnections(maxBypasses)
		inner.responses <- &pb.RunResponse{Bypass: last}
		if err := stream.RecvMsg(new(pb.RunResponse)); !errors.Is(err, errLost) {
			t.Errorf("a move to a bypass that was never made gave %v", err)
		}
		endFirst()
		synctest.Wait()
		g.run(t.Context(), t, offer)
		wantConnections(maxBypasses + 1)
	})
}

func TestWriteMovesOnlyIfItIsLargeAndHasAnOffer(t *testing.T) {
	for _, mark := range []*pb.Bypass{offer, nil} { // an older guest makes no offer
		synctest.Test(t, func(t *testing.T) {
			g := newFakeGuest(t)
			stream, inner := g.open(t.Context(), pb.FileService_Write_FullMethodName)
			inner.responses <- &pb.WriteResponse{Bypass: mark}
			go func() {
				_ = stream.RecvMsg(new(pb.WriteResponse))
				for _, request := range []*pb.WriteRequest{{Bypass: last}, {Data: make([]byte, protocol.BypassAfter)}, {Data: []byte("end"), Commit: true}} {
					_ = stream.SendMsg(request) // what arrives is checked below
				}
				_ = stream.CloseSend()
			}()
			synctest.Wait()
			if sent := inner.requests; sent[0].GetBypass() != nil || sent[1].GetBypass().GetLast() != (mark != nil) || (len(sent) == 2) != (mark != nil) {
				t.Fatalf("with the offer %v, gRPC carried %d requests, marked %v and %v", mark, len(sent), sent[0].GetBypass(), sent[1].GetBypass())
			}
			if mark == nil {
				return
			}
			var request pb.WriteRequest
			bypass, allocate := <-g.bypasses, func(size int) []byte { return make([]byte, size) }
			if data, err := rpc.ReadFrame(bypass, &request, allocate); err != nil || string(data) != "end" || !request.GetCommit() {
				t.Errorf("the bypass carried %v with %q, %v", &request, data, err)
			}
			if _, err := rpc.ReadFrame(bypass, &request, allocate); !errors.Is(err, io.EOF) {
				t.Errorf("the bypass ended with %v", err)
			}
		})
	}
}
