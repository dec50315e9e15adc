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
	maxDirDetails = 128 << 20 // bytes, for all the entries of a directory
	maxName       = 1024      // the limit of FUSE; most file systems allow 255 bytes
)

// A Client works with the files of one session, as one of its users.
// Its methods fail with an [*fs.PathError], or an [*os.LinkError] if they take two paths.
type Client struct {
	Route route.Route
	User  string // empty means the image's user

	Privileged bool // pass permission checks as root does
}

func (c Client) service() pb.FileServiceClient { return pb.NewFileServiceClient(c.Route) }

func (c Client) ref(name string) *pb.FileRef {
	return &pb.FileRef{Path: wirePath(name), User: []byte(c.User), Privileged: c.Privileged}
}

func wirePath(name string) []byte { return wireBytes(name, protocol.MaxPath) }

// wireBytes truncates overlong text to one byte past its limit, which is enough for the guest to refuse it.
func wireBytes(text string, limit int) []byte { return []byte(text[:min(len(text), limit+1)]) }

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
		case errors.Is(err, errNoResume) && FileMode(reader.info.GetMode()).IsRegular():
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
	return list(ctx, c, name, false, func(entry *pb.FileEntry) (fs.DirEntry, error) { return newDirEntry(name, entry), nil })
}

// list reads a directory, converts each entry, and sorts the results by name.
func list[Entry interface{ Name() string }](
	ctx context.Context, c Client, dir string, details bool, convert func(*pb.FileEntry) (Entry, error),
) ([]Entry, error) {
	var backoff retry.Backoff
	for {
		entries, err := listOnce(ctx, c, &pb.ListRequest{File: c.ref(dir), Details: details}, convert)
		if err == nil {
			return sortByName(entries), nil
		}
		if err := backoff.Wait(ctx, err); err != nil {
			return nil, pathError("readdir", dir, err)
		}
	}
}

// sortByName sorts a listing, and keeps one entry for each name. A name that is replaced during a listing can appear twice.
func sortByName[Entry interface{ Name() string }](entries []Entry) []Entry {
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Name(), b.Name()) })
	return slices.CompactFunc(entries, func(a, b Entry) bool { return a.Name() == b.Name() })
}

// listOnce reads a directory over one stream.
func listOnce[Entry any](ctx context.Context, c Client, request *pb.ListRequest, convert func(*pb.FileEntry) (Entry, error)) ([]Entry, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.service().List(ctx, request)
	if err != nil {
		return nil, err
	}
	var entries []Entry
	detailBytes := 0
	for {
		page, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return entries, nil
		}
		if err != nil {
			return nil, err
		}
		for _, entry := range page.GetEntries() {
			detailBytes += sizeOfDetails(entry.GetDetails())
			switch name := string(entry.GetName()); {
			case !validName(name):
				return nil, fmt.Errorf("the guest listed %.80q, which is not a valid file name: %w", name, fs.ErrInvalid)
			case len(entries) == maxDirEntries:
				return nil, fmt.Errorf("the directory has over %d entries: %w", maxDirEntries, hosterr.ErrExhausted)
			case detailBytes > maxDirDetails:
				return nil, fmt.Errorf("the details of the directory's entries take over %d MiB: %w", maxDirDetails>>20, hosterr.ErrExhausted)
			}
			converted, err := convert(entry)
			if err != nil {
				return nil, err
			}
			entries = append(entries, converted)
		}
	}
}

// validName reports whether name is a single path element that stays inside its directory.
func validName(name string) bool {
	return name != "" && name != "." && name != ".." && len(name) <= maxName && !strings.ContainsAny(name, "/\x00")
}
