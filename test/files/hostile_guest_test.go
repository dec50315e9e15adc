//go:build linux

package files

import (
	"context"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/waxvm/waxvm/host"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// A hostileGuest acts as a guest whose init has been taken over. Every path is a directory with the entries
// that list returns, and every link leads outside. It drops the answer to the first attempt at each change.
type hostileGuest struct {
	pb.UnimplementedFileServiceServer
	pb.UnimplementedSessionServiceServer
	list    func(path string) []*pb.FileEntry
	endless bool
}

func (hostileGuest) GetSession(context.Context, *pb.GetSessionRequest) (*pb.GetSessionResponse, error) {
	return &pb.GetSessionResponse{}, nil
}

func (hostileGuest) WakeSession(context.Context, *pb.WakeSessionRequest) (*pb.WakeSessionResponse, error) {
	return &pb.WakeSessionResponse{}, nil
}

func (hostileGuest) Stat(context.Context, *pb.StatRequest) (*pb.StatResponse, error) {
	return &pb.StatResponse{Info: &pb.FileInfo{Mode: syscall.S_IFDIR | 0o755}}, nil
}

func (hostileGuest) ReadLink(context.Context, *pb.ReadLinkRequest) (*pb.ReadLinkResponse, error) {
	return &pb.ReadLinkResponse{Target: []byte("../outside")}, nil
}

func (l hostileGuest) List(r *pb.ListRequest, stream pb.FileService_ListServer) error {
	for {
		if err := stream.Send(&pb.ListResponse{Entries: l.list(string(r.GetFile().GetPath()))}); err != nil || !l.endless {
			return err
		}
	}
}

func (hostileGuest) Read(_ *pb.ReadRequest, stream pb.FileService_ReadServer) error {
	_ = stream.Send(&pb.ReadResponse{Info: &pb.FileInfo{Mode: syscall.S_IFREG}}) // if this Send fails, so does the next
	return stream.Send(&pb.ReadResponse{Data: []byte("bad")})
}

func (hostileGuest) Change(_ context.Context, r *pb.ChangeRequest) (*pb.ChangeResponse, error) {
	if !r.GetRepeat() {
		return nil, status.Error(codes.Unavailable, "lost")
	}
	return &pb.ChangeResponse{Uncertain: true}, nil
}

func (l hostileGuest) session(t *testing.T) *host.Session {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	rig.Must(t, err)
	server := grpc.NewServer()
	pb.RegisterFileServiceServer(server, l)
	pb.RegisterSessionServiceServer(server, l)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	h, err := host.Connect(socket)
	rig.Must(t, err)
	t.Cleanup(func() { h.Close() })
	s, err := h.Session(rig.Context(t), "guest")
	rig.Must(t, err)
	return s
}

func TestFileHostileGuest(t *testing.T) {
	entry := func(name string, kind uint32) *pb.FileEntry {
		return &pb.FileEntry{Name: []byte(name), Info: &pb.FileInfo{Mode: kind | 0o6755}}
	}
	always := func(entries ...*pb.FileEntry) func(string) []*pb.FileEntry {
		return func(string) []*pb.FileEntry { return entries }
	}
	twice := func(first, second uint32) hostileGuest {
		return hostileGuest{list: func(path string) []*pb.FileEntry {
			if path == "/top" {
				return []*pb.FileEntry{entry("x", first), entry("x", second)}
			}
			return []*pb.FileEntry{entry("f", syscall.S_IFREG)}
		}}
	}
	var page []*pb.FileEntry
	for range 10_000 {
		page = append(page, &pb.FileEntry{Name: []byte("x")})
	}
	for name, c := range map[string]struct {
		guest hostileGuest
		want  error
	}{
		"parent":          {hostileGuest{list: always(entry("..", syscall.S_IFDIR))}, fs.ErrInvalid},
		"slashes":         {hostileGuest{list: always(entry("../outside/f", syscall.S_IFREG))}, fs.ErrInvalid},
		"no name":         {hostileGuest{list: always(entry("", syscall.S_IFLNK))}, fs.ErrInvalid},
		"long name":       {hostileGuest{list: always(entry(strings.Repeat("x", 1<<20), syscall.S_IFREG))}, fs.ErrInvalid},
		"bottomless":      {hostileGuest{list: always(entry("d", syscall.S_IFDIR))}, host.ErrExhausted},
		"endless":         {hostileGuest{list: always(page...), endless: true}, host.ErrExhausted},
		"link, directory": {twice(syscall.S_IFLNK, syscall.S_IFDIR), nil},
		"directory, link": {twice(syscall.S_IFDIR, syscall.S_IFLNK), nil},
	} {
		t.Run(name, func(t *testing.T) {
			here := t.TempDir()
			rig.Must(t, os.Mkdir(here+"/outside", 0o700))
			wantError(t, c.guest.session(t).Download(rig.Context(t), "/top", here+"/copy", host.CopyOptions{}), c.want)
			if got := rig.RunOnHost(t, here, "find . -path ./copy -prune -o -print | sort; find . -mindepth 1 -perm /6000"); got != ".\n./outside\n" {
				t.Errorf("outside the copy, or setuid: %q", got)
			}
		})
	}
	t.Run("swapped", func(t *testing.T) {
		here := t.TempDir()
		rig.RunOnHost(t, here, "mkdir outside")
		// The first report with bytes comes after the directory x is made, and before the file is renamed into it.
		err := twice(syscall.S_IFDIR, syscall.S_IFDIR).session(t).Download(rig.Context(t), "/top", here+"/copy", host.CopyOptions{Progress: func(p host.CopyProgress) {
			if p.Bytes > 0 && p.Files == 0 {
				_ = os.Rename(here+"/copy/x", here+"/copy/y")
				_ = os.Symlink("../outside", here+"/copy/x")
			}
		}})
		if got := rig.RunOnHost(t, here, "ls -A outside"); err == nil || got != "" {
			t.Errorf("the download gave %v, and wrote %q outside", err, got)
		}
	})
	t.Run("uncertain", func(t *testing.T) {
		wantError(t, hostileGuest{}.session(t).Mkdir(rig.Context(t), "/d", 0o755), host.ErrInterrupted)
	})
}
