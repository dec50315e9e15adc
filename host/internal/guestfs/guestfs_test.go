package guestfs

import (
	"context"
	"errors"
	"io"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/waxvm/waxvm/host/internal/hosterr"
	"github.com/waxvm/waxvm/host/internal/route"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A flakyGuest has one file that claims to be empty, as those in /proc do. The first read loses its connection before the end.
type flakyGuest struct {
	grpc.ClientConnInterface
	mode  uint32
	reads int
}

func (g *flakyGuest) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	stream := &readStream{responses: []*pb.ReadResponse{{Info: &pb.FileInfo{Mode: g.mode}}, {Data: []byte("text")}}, end: io.EOF}
	if g.reads == 0 {
		stream.end = status.Error(codes.Unavailable, "lost")
	}
	g.reads++
	return stream, nil
}

type readStream struct {
	grpc.ClientStream
	responses []*pb.ReadResponse
	end       error
}

func (*readStream) SendMsg(any) error { return nil }
func (*readStream) CloseSend() error  { return nil }

func (s *readStream) RecvMsg(message any) error {
	if len(s.responses) == 0 {
		return s.end
	}
	proto.Merge(message.(proto.Message), s.responses[0])
	s.responses = s.responses[1:]
	return nil
}

func TestReadFileAfterALostConnection(t *testing.T) {
	for name, c := range map[string]struct {
		mode    uint32
		want    string
		wantErr error
	}{
		"starts a file in proc again": {syscall.S_IFREG, "text", nil},
		"fails for a FIFO":            {syscall.S_IFIFO, "", hosterr.ErrInterrupted},
	} {
		t.Run(name, func(t *testing.T) {
			client := Client{Route: route.Route{Server: &flakyGuest{mode: c.mode}}}
			if got, err := client.ReadFile(t.Context(), "/file"); string(got) != c.want || !errors.Is(err, c.wantErr) {
				t.Errorf("got %q and %v, want %q and %v", got, err, c.want, c.wantErr)
			}
		})
	}
}
