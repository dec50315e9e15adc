package guestfs

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/waxvm/waxvm/host/internal/hosterr"
	"github.com/waxvm/waxvm/host/internal/route"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A scriptedGuest answers with its responses in order, and then with its error.
type scriptedGuest struct {
	grpc.ClientStream
	responses []proto.Message
	end       error
}

func scripted(end error, responses ...proto.Message) Client {
	return Client{Route: route.Route{Server: &scriptedGuest{responses: responses, end: end}}}
}

func (g *scriptedGuest) Invoke(_ context.Context, _ string, _, reply any, _ ...grpc.CallOption) error {
	return g.RecvMsg(reply)
}

func (g *scriptedGuest) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return g, nil
}

func (*scriptedGuest) SendMsg(any) error { return nil }
func (*scriptedGuest) CloseSend() error  { return nil }

func (g *scriptedGuest) RecvMsg(message any) error {
	if len(g.responses) == 0 {
		return g.end
	}
	proto.Merge(message.(proto.Message), g.responses[0])
	g.responses = g.responses[1:]
	return nil
}

func listing(details *pb.FileDetails) proto.Message {
	return &pb.ListResponse{Entries: []*pb.FileEntry{{Name: []byte("f"), Details: details}}}
}

func TestOlderGuestIsToldToSleep(t *testing.T) {
	_, inspectErr := scripted(nil, &pb.StatResponse{}).Inspect(t.Context(), "/f")
	_, listErr := scripted(io.EOF, listing(nil)).InspectDir(t.Context(), "/")
	setErr := scripted(errkind.Invalid.Errorf("unknown kind")).SetXattr(t.Context(), "/f", "user.a", "")
	for _, err := range []error{inspectErr, listErr, setErr} {
		if !errors.Is(err, fs.ErrInvalid) || !strings.Contains(err.Error(), "put the session to sleep") {
			t.Errorf("got %v", err)
		}
	}
}

func TestMalformedDetailsAreRefused(t *testing.T) {
	long := make([]byte, 128<<10)
	for name, details := range map[string]*pb.FileDetails{
		"owner":     {Owner: long[:257]},
		"group":     {Group: long[:257]},
		"target":    {Target: long[:4096]},
		"namespace": {Xattrs: []*pb.Xattr{{Name: []byte("trusted.a")}}},
		"values":    {Xattrs: []*pb.Xattr{{Name: []byte("user.a"), Value: long}}},
	} {
		if _, err := scripted(io.EOF, listing(details)).InspectDir(t.Context(), "/"); !errors.Is(err, fs.ErrInvalid) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if _, err := scripted(nil, &pb.LookupUserResponse{Home: long}).LookupUser(t.Context()); !errors.Is(err, fs.ErrInvalid) {
		t.Errorf("a long home gave %v", err)
	}
	space, err := scripted(nil, &pb.StatFSResponse{Total: 5, Used: -1, Available: 6}).DiskSpace(t.Context(), "/")
	if err != nil || space != (DiskSpace{Total: 5, Available: 5}) {
		t.Errorf("impossible sizes gave %+v, %v", space, err)
	}
}

func TestDetailsOfADirectoryAreBounded(t *testing.T) {
	page := listing(&pb.FileDetails{Xattrs: []*pb.Xattr{{Name: []byte("user.a"), Value: make([]byte, 64<<10)}}})
	client := scripted(io.EOF, slices.Repeat([]proto.Message{page}, 2048)...)
	if _, err := client.InspectDir(t.Context(), "/"); !errors.Is(err, hosterr.ErrExhausted) {
		t.Errorf("got %v", err)
	}
}
