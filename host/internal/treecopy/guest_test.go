//go:build linux

package treecopy

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/waxvm/waxvm/host/internal/guestfs"
	"github.com/waxvm/waxvm/host/internal/hosterr"
	"github.com/waxvm/waxvm/host/internal/route"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A hostileGuest is a guest whose init has been taken over. Every path is a directory with the entries that list gives,
// and every link points out of the copy. It loses the first answer to every change, and is then uncertain about it.
type hostileGuest struct {
	pb.UnimplementedFileServiceServer
	pb.UnimplementedSessionServiceServer
	list    func(path string) []*pb.FileEntry
	endless bool // a listing never ends
	batches bool // it has ReadBatch, which an older guest lacks

	replaced atomic.Bool // the session's name now belongs to another session
}

func (*hostileGuest) WakeSession(context.Context, *pb.WakeSessionRequest) (*pb.WakeSessionResponse, error) {
	return &pb.WakeSessionResponse{Boot: "boot-1", SessionId: "id-1"}, nil
}

func (*hostileGuest) Stat(context.Context, *pb.StatRequest) (*pb.StatResponse, error) {
	return &pb.StatResponse{Info: &pb.FileInfo{Mode: syscall.S_IFDIR | 0o755}}, nil
}

func (*hostileGuest) ReadLink(context.Context, *pb.ReadLinkRequest) (*pb.ReadLinkResponse, error) {
	return &pb.ReadLinkResponse{Target: []byte("../outside")}, nil
}

func (g *hostileGuest) List(request *pb.ListRequest, stream pb.FileService_ListServer) error {
	for {
		if err := stream.Send(&pb.ListResponse{Entries: g.list(string(request.GetFile().GetPath()))}); err != nil || !g.endless {
			return err
		}
	}
}

func (g *hostileGuest) Read(_ *pb.ReadRequest, stream pb.FileService_ReadServer) error {
	if g.replaced.Load() && slices.Contains(metadata.ValueFromIncomingContext(stream.Context(), protocol.SessionIDHeader), "id-1") {
		return errkind.NotFound.Errorf("the name belongs to another session")
	}
	_ = stream.Send(&pb.ReadResponse{Info: &pb.FileInfo{Mode: syscall.S_IFREG}}) // if this fails, so does the next
	return stream.Send(&pb.ReadResponse{Data: []byte("bad")})
}

// ReadBatch gives every kind of answer to each step, and one result too many.
func (g *hostileGuest) ReadBatch(ctx context.Context, request *pb.ReadBatchRequest) (*pb.ReadBatchResponse, error) {
	if !g.batches {
		return g.UnimplementedFileServiceServer.ReadBatch(ctx, request)
	}
	response := new(pb.ReadBatchResponse)
	for _, step := range append(request.GetSteps(), nil) {
		response.Results = append(response.Results, &pb.BatchResult{Done: true, Data: []byte("../outside"), Entries: g.list(string(step.GetPath()))})
	}
	return response, nil
}

func (*hostileGuest) Change(_ context.Context, request *pb.ChangeRequest) (*pb.ChangeResponse, error) {
	if !request.GetRepeat() {
		return nil, status.Error(codes.Unavailable, "lost")
	}
	return &pb.ChangeResponse{Uncertain: true}, nil
}

// serve serves the guest in memory until the test ends, and returns a client of it.
func (g *hostileGuest) serve(t *testing.T) guestfs.Client {
	listener := bufconn.Listen(1 << 20)
	server := grpc.NewServer(rpc.ServerOptions()...)
	pb.RegisterFileServiceServer(server, g)
	pb.RegisterSessionServiceServer(server, g)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient("passthrough:///guest", append(rpc.DialOptions(),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }),
		grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return guestfs.Client{Route: route.Route{Server: conn, Session: "box"}}
}

// setuidEntry returns an entry of a file type, with the setuid and setgid bits.
func setuidEntry(name string, fileType uint32) *pb.FileEntry {
	return &pb.FileEntry{Name: []byte(name), Info: &pb.FileInfo{Mode: fileType | 0o6755}}
}

func always(entries ...*pb.FileEntry) func(string) []*pb.FileEntry {
	return func(string) []*pb.FileEntry { return entries }
}

func TestDownloadFromAHostileGuest(t *testing.T) {
	sameNameTwice := func(first, second uint32) *hostileGuest {
		return &hostileGuest{list: func(path string) []*pb.FileEntry {
			if path == "/top" {
				return []*pb.FileEntry{setuidEntry("x", first), setuidEntry("x", second)}
			}
			return []*pb.FileEntry{setuidEntry("f", syscall.S_IFREG)}
		}}
	}
	// The top is always listed by itself, so only what is below it comes in a batch.
	inBatch := func(entries ...*pb.FileEntry) *hostileGuest {
		return &hostileGuest{batches: true, list: func(path string) []*pb.FileEntry {
			if path == "/top" {
				return []*pb.FileEntry{setuidEntry("d", syscall.S_IFDIR)}
			}
			return entries
		}}
	}
	page := slices.Repeat([]*pb.FileEntry{{Name: []byte("x")}}, 10_000)
	for name, c := range map[string]struct {
		guest *hostileGuest
		want  error
	}{
		"parent":          {&hostileGuest{list: always(setuidEntry("..", syscall.S_IFDIR))}, fs.ErrInvalid},
		"slashes":         {&hostileGuest{list: always(setuidEntry("../outside/f", syscall.S_IFREG))}, fs.ErrInvalid},
		"no name":         {&hostileGuest{list: always(setuidEntry("", syscall.S_IFLNK))}, fs.ErrInvalid},
		"long name":       {&hostileGuest{list: always(setuidEntry(strings.Repeat("x", 1<<20), syscall.S_IFREG))}, fs.ErrInvalid},
		"endless depth":   {&hostileGuest{list: always(setuidEntry("d", syscall.S_IFDIR))}, hosterr.ErrExhausted},
		"endless listing": {&hostileGuest{list: always(page...), endless: true}, hosterr.ErrExhausted},
		"link, directory": {sameNameTwice(syscall.S_IFLNK, syscall.S_IFDIR), nil},
		"directory, link": {sameNameTwice(syscall.S_IFDIR, syscall.S_IFLNK), nil},

		"slashes in a batch":       {inBatch(setuidEntry("../../outside/f", syscall.S_IFREG)), fs.ErrInvalid},
		"endless depth in batches": {inBatch(setuidEntry("d", syscall.S_IFDIR)), hosterr.ErrExhausted},
		"files and links in batches": {inBatch(
			setuidEntry("f", syscall.S_IFREG), setuidEntry("g", syscall.S_IFREG), setuidEntry("k", syscall.S_IFLNK), setuidEntry("l", syscall.S_IFLNK),
		), nil},
	} {
		t.Run(name, func(t *testing.T) {
			to := dirWith(t, "mkdir outside")
			if err := Download(t.Context(), c.guest.serve(t), "/top", to+"/copy", Options{}); !errors.Is(err, c.want) {
				t.Errorf("got %v, want %v", err, c.want)
			}
			// Nothing may be outside the copy, or have a setuid or setgid bit.
			wantOutput(t, to, "find . -path ./copy -prune -o -print | sort; find . -mindepth 1 -perm /6000", ".\n./outside\n")
		})
	}
}

func TestCopyNeverContinuesInAnotherSession(t *testing.T) {
	guest := &hostileGuest{list: always(setuidEntry("f", syscall.S_IFREG))}
	to := dirWith(t, "")
	err := Download(t.Context(), guest.serve(t), "/top/.", to, afterFiles(0, func() { guest.replaced.Store(true) }))
	if !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v, want fs.ErrNotExist", err)
	}
	wantOutput(t, to, "ls -A", "")
}

func TestUncertainChangeInterruptsAnUpload(t *testing.T) {
	from := dirWith(t, "ln -s anywhere link")
	if err := Upload(t.Context(), new(hostileGuest).serve(t), from, "/top", Options{}); !errors.Is(err, hosterr.ErrInterrupted) {
		t.Errorf("got %v, want ErrInterrupted", err)
	}
}
