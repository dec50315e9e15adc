package host

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/test/bufconn"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// An olderGuest answers ListCalls without looking at the filters.
type olderGuest struct {
	pb.UnimplementedCallServiceServer
}

func (olderGuest) ListCalls(context.Context, *pb.ListCallsRequest) (*pb.ListCallsResponse, error) {
	return &pb.ListCallsResponse{Calls: []*pb.Call{{Id: []byte("ended"), Result: &pb.Result{}}}}, nil
}

func TestIgnoredFilterIsAnError(t *testing.T) {
	listener, server := bufconn.Listen(1<<16), grpc.NewServer()
	pb.RegisterCallServiceServer(server, olderGuest{})
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	h, err := ConnectWith(func(ctx context.Context) (net.Conn, error) { return listener.DialContext(ctx) })
	if err != nil {
		t.Fatal(err)
	}
	defer h.Close()
	s := &Session{name: "s", host: h}

	_, byPID := s.CallByPID(t.Context(), 7)
	var running error
	for _, err := range s.RunningCalls(t.Context()) {
		running = err
	}
	for _, err := range []error{byPID, running} {
		if !errors.Is(err, fs.ErrInvalid) || !strings.Contains(err.Error(), "put the session to sleep") {
			t.Errorf("got %v, want advice to sleep", err)
		}
	}
	for _, err := range s.Calls(t.Context()) {
		if err != nil {
			t.Errorf("a list without a filter gave %v", err)
		}
	}
}
