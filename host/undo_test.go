package host

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A flakyUndoer loses its first two answers, and then gives a hostile warning.
type flakyUndoer struct {
	pb.UnimplementedCheckpointServiceServer
	ids []string
}

func (f *flakyUndoer) Undo(_ context.Context, request *pb.UndoRequest) (*pb.UndoResponse, error) {
	if f.ids = append(f.ids, string(request.GetUndoId())); len(f.ids) < 3 {
		return nil, status.Error(codes.Unavailable, "lost")
	}
	return &pb.UndoResponse{CheckpointWarning: strings.Repeat("\x1b\n", 1<<16)}, nil
}

func TestUndoRetriesWithOneID(t *testing.T) {
	listener, server, guest := bufconn.Listen(1<<16), grpc.NewServer(), new(flakyUndoer)
	pb.RegisterCheckpointServiceServer(server, guest)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	h, err := ConnectWith(func(ctx context.Context) (net.Conn, error) { return listener.DialContext(ctx) })
	if err != nil {
		t.Fatal(err)
	}
	defer h.Close()
	s := &Session{name: "s", host: h}

	if _, err := s.Undo(t.Context(), "", UndoOptions{}); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an empty ID gave %v", err)
	}
	got, err := s.Undo(t.Context(), "call", UndoOptions{})
	if err != nil || !strings.HasPrefix(got.ID, "undo-") || !slices.Equal(guest.ids, []string{got.ID, got.ID, got.ID}) {
		t.Errorf("got %v and the ID %q, after requests with %q", err, got.ID, guest.ids)
	}
	if warning := got.CheckpointWarning; len(warning) != 4096 || strings.ContainsAny(warning, "\x1b\n") {
		t.Errorf("the warning has %d bytes, and starts with %.20q", len(warning), warning)
	}
}
