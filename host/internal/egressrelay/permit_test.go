//go:build linux

package egressrelay

import (
	"context"
	"errors"
	"testing"

	"google.golang.org/grpc"

	"github.com/waxvm/waxvm/host/internal/streamconn"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A talkativeGuest has one connection, on which it sends the same byte for as long as the stream lasts.
type talkativeGuest struct {
	grpc.ClientConnInterface
	grpc.ClientStream
	ctx       context.Context
	connected bool
}

func (g *talkativeGuest) NewStream(ctx context.Context, _ *grpc.StreamDesc, _ string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	g.ctx = ctx
	return g, nil
}

func (g *talkativeGuest) Context() context.Context { return g.ctx }
func (g *talkativeGuest) SendMsg(any) error        { return nil }

func (g *talkativeGuest) RecvMsg(message any) error {
	response := message.(*pb.DialResponse)
	response.Response = &pb.DialResponse_Data{Data: []byte("x")}
	if !g.connected {
		response.Response, g.connected = &pb.DialResponse_Connected{Connected: &pb.Connected{}}, true
	}
	return g.ctx.Err()
}

func TestNothingGoesOutWithoutPermission(t *testing.T) {
	conn, err := streamconn.Dial(t.Context(), &talkativeGuest{}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Abort()
	var refusal error
	stream := countedStream{conn, t.Context(), &Config{Count: func(int, int) {}, Permit: func(context.Context) error { return refusal }}}
	if n, err := stream.Read(make([]byte, 1)); n != 1 {
		t.Errorf("with permission, it read %d bytes (%v)", n, err)
	}
	refusal = errors.New("the node has lost its locks")
	if n, err := stream.Read(make([]byte, 1)); n != 0 || !errors.Is(err, refusal) {
		t.Errorf("without permission, it read %d bytes (%v)", n, err)
	}
}
