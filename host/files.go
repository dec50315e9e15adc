package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const (
	maxInMemory   = 256 << 20
	maxDirEntries = 500_000
	maxName       = 1024 // a FUSE file system's; most allow 255
)

// As returns the same session as one of its users sees it: file operations have that user's
// permissions, and [Cmd.User] starts as that user. It is USER or USER:GROUP, and empty means the
// image's user, by default root.
func (s *Session) As(user string) *Session {
	view := *s
	view.user = user
	return &view
}

// Stat describes a file in the guest, following links. Its Sys method returns a [FileOwner].
//
// In all file operations, a path is bytes, and a relative one starts in the image's working directory.
// An error is an [*fs.PathError], and holds a [syscall.Errno] if it is the guest's kernel that refused.
func (s *Session) Stat(ctx context.Context, name string) (fs.FileInfo, error) {
	return s.stat(ctx, "stat", name, &pb.StatRequest{})
}

// Lstat is like [Session.Stat], but describes a symbolic link itself.
func (s *Session) Lstat(ctx context.Context, name string) (fs.FileInfo, error) {
	return s.stat(ctx, "lstat", name, &pb.StatRequest{NoFollow: true})
}

func (s *Session) stat(ctx context.Context, op, name string, request *pb.StatRequest) (fs.FileInfo, error) {
	request.File = s.ref(name)
	response, err := retry.Do(s.fileRoute(ctx), s.files().Stat, request)
	if err != nil {
		return nil, pathError(op, name, err)
	}
	return newFileInfo(path.Base(name), response.GetInfo()), nil
}

// Readlink returns the target of a symbolic link.
func (s *Session) Readlink(ctx context.Context, name string) (string, error) {
	response, err := retry.Do(s.fileRoute(ctx), s.files().ReadLink, &pb.ReadLinkRequest{File: s.ref(name)})
	if len(response.GetTarget()) > protocol.MaxPath {
		return "", pathError("readlink", name, syscall.ENAMETOOLONG)
	}
	return string(response.GetTarget()), pathError("readlink", name, err)
}

// ReadFile returns all of a file, whatever size it claims, up to 256 MiB. [Session.Open] has no limit.
func (s *Session) ReadFile(ctx context.Context, name string) ([]byte, error) {
	source := &fileStream{session: s, ctx: ctx, name: name, version: new(fileVersion)}
	defer source.drop()
	for data := []byte{}; ; {
		chunk, err := source.next()
		switch {
		case errors.Is(err, io.EOF):
			return data, nil
		case errors.Is(err, errFileChanged) && source.restart():
			data = data[:0]
		case err != nil:
			return nil, pathError("read", name, err)
		case max(source.size, int64(len(data)+len(chunk))) > maxInMemory:
			return nil, pathError("read", name, fmt.Errorf("%w: ReadFile takes up to %d MiB; use Open", syscall.EFBIG, maxInMemory>>20))
		}
		data = append(data, chunk...)
	}
}

// ReadDir returns the entries of a directory, sorted by name. It refuses one with over 500,000.
func (s *Session) ReadDir(ctx context.Context, name string) ([]fs.DirEntry, error) {
	for r := new(retry.Backoff); ; {
		entries, err := s.list(ctx, name)
		if err == nil {
			// A name that is replaced during a listing can come twice.
			slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
			return slices.CompactFunc(entries, func(a, b fs.DirEntry) bool { return a.Name() == b.Name() }), nil
		}
		if err := r.Wait(ctx, err); err != nil {
			return nil, pathError("readdir", name, err)
		}
	}
}

func (s *Session) list(ctx context.Context, dir string) (entries []fs.DirEntry, err error) {
	ctx, cancel := context.WithCancel(s.fileRoute(ctx))
	defer cancel()
	stream, err := s.files().List(ctx, &pb.ListRequest{File: s.ref(dir)})
	for err == nil {
		var page *pb.ListResponse
		page, err = stream.Recv()
		for _, entry := range page.GetEntries() {
			name := string(entry.GetName())
			if name == "" || name == "." || name == ".." || len(name) > maxName || strings.ContainsAny(name, "/\x00") {
				return nil, fmt.Errorf("the guest listed %.80q, which is no file's name: %w", name, fs.ErrInvalid)
			}
			if len(entries) == maxDirEntries {
				return nil, fmt.Errorf("the directory has over %d entries: %w", maxDirEntries, ErrExhausted)
			}
			entries = append(entries, &dirEntry{newFileInfo(name, entry.GetInfo()), dir, entry.GetErrno()})
		}
	}
	if errors.Is(err, io.EOF) {
		return entries, nil
	}
	return nil, err
}

func (s *Session) files() pb.FileServiceClient { return pb.NewFileServiceClient(s.host.conn) }

func (s *Session) ref(name string) *pb.FileRef {
	return &pb.FileRef{Path: refPath(name), User: []byte(s.user)}
}

// refPath sends no more of a path than the guest needs to refuse it.
func refPath(name string) []byte { return []byte(name[:min(len(name), protocol.MaxPath+1)]) }
