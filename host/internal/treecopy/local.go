package treecopy

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"
	"time"

	"github.com/waxvm/waxvm/host/internal/durable"
	"github.com/waxvm/waxvm/host/internal/guestfs"
	"github.com/waxvm/waxvm/host/internal/sparse"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A localSource reads from this machine.
type localSource struct{}

func (localSource) Stat(_ context.Context, name string) (fs.FileInfo, error) { return os.Stat(name) }

func (localSource) ReadDir(ctx context.Context, name string) ([]fs.DirEntry, error) {
	if err := ctx.Err(); err != nil {
		return nil, &fs.PathError{Op: "readdir", Path: name, Err: err}
	}
	return os.ReadDir(name)
}

func (localSource) Readlink(_ context.Context, name string) (string, error) {
	linkTarget, err := os.Readlink(name)
	return filepath.ToSlash(linkTarget), err
}

func (localSource) open(_ context.Context, name string, _ fs.FileInfo) (io.ReadSeekCloser, error) {
	return os.Open(name)
}

// readBatch reads files and links, so that they can be written in a batch. A listing gains nothing from a batch.
func (l localSource) readBatch(ctx context.Context, steps []guestfs.Step) []guestfs.Result {
	results := make([]guestfs.Result, len(steps))
	for i, step := range steps {
		switch step.Kind {
		case pb.BatchKind_BATCH_KIND_READ:
			results[i].Data, results[i].Done = readIfSized(step.Name, step.Size)
		case pb.BatchKind_BATCH_KIND_READ_LINK:
			linkTarget, err := l.Readlink(ctx, step.Name)
			results[i].Data, results[i].Done = []byte(linkTarget), err == nil
		}
	}
	return results
}

// readIfSized returns the contents of a file, if they can be read and have that size.
func readIfSized(name string, size int64) (data []byte, ok bool) {
	file, err := os.Open(name)
	if err != nil {
		return nil, false
	}
	defer file.Close()
	data = make([]byte, size+1)
	n, err := io.ReadFull(file, data)
	return data[:n], int64(n) == size && (errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF))
}

func (localSource) sameFile(a, b fs.FileInfo) bool { return os.SameFile(a, b) }

func (localSource) checkIntact(_ context.Context, top string) error {
	_, err := os.Stat(top)
	return err
}

// A localTarget writes to this machine, and never outside its root.
type localTarget struct {
	root *os.Root
	top  string // relative to root
}

func (l localTarget) mkdir(_ context.Context, name string, perm fs.FileMode) (fs.FileMode, bool, error) {
	name = path.Join(l.top, name)
	mkdirErr := l.root.Mkdir(name, perm)
	info, err := l.root.Lstat(name) // shows the mode after the umask, and does not follow a link
	if err != nil {
		return 0, false, cmp.Or(mkdirErr, err)
	}
	if !info.IsDir() {
		return 0, false, cmp.Or[error](mkdirErr, &fs.PathError{Op: "mkdir", Path: name, Err: syscall.EEXIST})
	}
	return info.Mode(), mkdirErr == nil, nil
}

func (l localTarget) chmod(_ context.Context, name string, mode fs.FileMode) error {
	return l.root.Chmod(path.Join(l.top, name), mode)
}

func (l localTarget) setModeAndTime(ctx context.Context, name string, mode fs.FileMode, modified time.Time) error {
	timeErr := l.root.Chtimes(path.Join(l.top, name), time.Time{}, modified)
	modeErr := l.chmod(ctx, name, mode)
	return cmp.Or(timeErr, modeErr)
}

// write replaces whatever has the name, so that it never writes through a symbolic link or a hard link.
func (l localTarget) write(_ context.Context, name string, info fs.FileInfo, contents io.Reader) error {
	name = path.Join(l.top, name)
	fill := func(file *os.File) error { return sparse.Fill(file, contents) }
	if err := durable.Place(l.root, name, info.Mode().Perm(), fill); err != nil {
		return err
	}
	return l.root.Chtimes(name, time.Time{}, info.ModTime())
}

func (l localTarget) symlink(_ context.Context, linkTarget, name string) error {
	return durable.Link(l.root, path.Join(l.top, name), func(name string) error { return l.root.Symlink(linkTarget, name) })
}

// writeBatch does nothing, since a batch would save this machine no work.
func (localTarget) writeBatch(_ context.Context, steps []guestfs.Step) []guestfs.Result {
	return make([]guestfs.Result, len(steps))
}
