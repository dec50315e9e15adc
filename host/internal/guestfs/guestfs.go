// Package guestfs is the client of a guest's FileService. Its operations survive a lost connection,
// and they bound and check what the guest sends. Package host documents what each one promises.
package guestfs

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

	"github.com/waxvm/waxvm/host/internal/hosterr"
	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/host/internal/route"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const (
	maxReadFile   = 256 << 20
	maxRereads    = 3 // of a file that changes during ReadFile
	maxDirEntries = 500_000
	maxName       = 1024 // the limit of FUSE; most file systems allow 255 bytes
)

// A Client works with the files of one session, as one of its users.
// Its methods fail with an [*fs.PathError], or an [*os.LinkError] if they take two paths.
type Client struct {
	Route route.Route
	User  string // empty means the image's user
}

func (c Client) service() pb.FileServiceClient { return pb.NewFileServiceClient(c.Route) }

func (c Client) ref(name string) *pb.FileRef {
	return &pb.FileRef{Path: wirePath(name), User: []byte(c.User)}
}

// wirePath truncates an overlong path to one byte past the limit, which is enough for the guest to refuse it.
func wirePath(name string) []byte { return []byte(name[:min(len(name), protocol.MaxPath+1)]) }

// Stat describes a file, following links.
func (c Client) Stat(ctx context.Context, name string) (fs.FileInfo, error) {
	return c.stat(ctx, "stat", name, &pb.StatRequest{})
}

// Lstat describes a file or a link.
func (c Client) Lstat(ctx context.Context, name string) (fs.FileInfo, error) {
	return c.stat(ctx, "lstat", name, &pb.StatRequest{NoFollow: true})
}

func (c Client) stat(ctx context.Context, op, name string, request *pb.StatRequest) (fs.FileInfo, error) {
	request.File = c.ref(name)
	response, err := retry.Do(ctx, c.service().Stat, request)
	if err != nil {
		return nil, pathError(op, name, err)
	}
	return newFileInfo(path.Base(name), response.GetInfo()), nil
}

// Readlink returns the target of a symbolic link.
func (c Client) Readlink(ctx context.Context, name string) (string, error) {
	response, err := retry.Do(ctx, c.service().ReadLink, &pb.ReadLinkRequest{File: c.ref(name)})
	if len(response.GetTarget()) > protocol.MaxPath {
		return "", pathError("readlink", name, syscall.ENAMETOOLONG)
	}
	return string(response.GetTarget()), pathError("readlink", name, err)
}

// ReadFile returns a file's contents. If it has to reconnect and finds the file changed, it starts again.
// It does the same for a file in /proc or /sys, which can be read again but not from the middle.
func (c Client) ReadFile(ctx context.Context, name string) (data []byte, err error) {
	for range 1 + maxRereads {
		data, err = c.readAll(ctx, name)
		if !errors.Is(err, errFileChanged) {
			break
		}
	}
	return data, pathError("read", name, err)
}

func (c Client) readAll(ctx context.Context, name string) ([]byte, error) {
	reader := &rangeReader{client: c, ctx: ctx, name: name, version: new(fileVersion)}
	defer reader.closeStream()
	data := []byte{}
	for {
		chunk, err := reader.next()
		switch {
		case errors.Is(err, io.EOF):
			return data, nil
		case errors.Is(err, errNoResume) && fileMode(reader.info.GetMode()).IsRegular():
			return nil, errFileChanged
		case err != nil:
			return nil, err
		case max(reader.info.GetSize(), int64(len(data)+len(chunk))) > maxReadFile:
			return nil, fmt.Errorf("%w: ReadFile takes up to %d MiB; use Open", syscall.EFBIG, maxReadFile>>20)
		}
		data = append(data, chunk...)
	}
}

// ReadDir returns the entries of a directory, sorted by name.
func (c Client) ReadDir(ctx context.Context, name string) ([]fs.DirEntry, error) {
	var backoff retry.Backoff
	for {
		entries, err := c.list(ctx, name)
		if err == nil {
			slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
			// A name that is replaced during the listing can appear twice.
			return slices.CompactFunc(entries, func(a, b fs.DirEntry) bool { return a.Name() == b.Name() }), nil
		}
		if err := backoff.Wait(ctx, err); err != nil {
			return nil, pathError("readdir", name, err)
		}
	}
}

// list reads a directory over one stream.
func (c Client) list(ctx context.Context, dir string) ([]fs.DirEntry, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.service().List(ctx, &pb.ListRequest{File: c.ref(dir)})
	if err != nil {
		return nil, err
	}
	var entries []fs.DirEntry
	for {
		page, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return entries, nil
		}
		if err != nil {
			return nil, err
		}
		for _, entry := range page.GetEntries() {
			name := string(entry.GetName())
			if !validName(name) {
				return nil, fmt.Errorf("the guest listed %.80q, which is not a valid file name: %w", name, fs.ErrInvalid)
			}
			if len(entries) == maxDirEntries {
				return nil, fmt.Errorf("the directory has over %d entries: %w", maxDirEntries, hosterr.ErrExhausted)
			}
			entries = append(entries, &dirEntry{info: newFileInfo(name, entry.GetInfo()), dir: dir, errno: entry.GetErrno()})
		}
	}
}

// validName reports whether name is a single path element that stays inside its directory.
func validName(name string) bool {
	return name != "" && name != "." && name != ".." && len(name) <= maxName && !strings.ContainsAny(name, "/\x00")
}
