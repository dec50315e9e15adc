package host

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"sync"
	"syscall"
	"time"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// How long a File that is not being read keeps its place in the guest, and so keeps the session awake.
const (
	restAfter         = 5 * time.Second
	restAfterFleeting = time.Minute // for one that can't be resumed
)

// A File is a guest's file or directory, open for reading. It is safe for concurrent use.
//
// It is a name and an offset more than a descriptor: left unread for a few seconds, it holds nothing
// in the guest, and the session may sleep. Reading carries on from the same offset after that, or
// after a lost connection, but fails with [ErrInterrupted] if the file has changed since its first read.
type File struct {
	session *Session
	name    string
	info    fs.FileInfo
	ctx     context.Context
	close   context.CancelCauseFunc
	version fileVersion

	mu      sync.Mutex
	stream  *fileStream
	unread  []byte
	ended   bool
	rest    *time.Timer
	entries []fs.DirEntry // those of a directory that are yet to be returned
	listed  bool
}

var _ interface {
	fs.ReadDirFile
	io.ReaderAt
	io.Seeker
} = (*File)(nil)

// Open opens a file or directory for reading. Reads fail once ctx ends.
func (s *Session) Open(ctx context.Context, name string) (*File, error) {
	info, err := s.stat(ctx, "open", name, &pb.StatRequest{Readable: true})
	if err != nil {
		return nil, err
	}
	return s.newFile(ctx, name, info), nil
}

func (s *Session) newFile(ctx context.Context, name string, info fs.FileInfo) *File {
	f := &File{session: s, name: name, info: info}
	f.ctx, f.close = context.WithCancelCause(ctx)
	f.stream = f.streamOf(0, 0)
	return f
}

func (f *File) streamOf(offset, end int64) *fileStream {
	return &fileStream{session: f.session, ctx: f.ctx, name: f.name, version: &f.version, offset: offset, end: end}
}

// Stat describes the file as it was when it was opened.
func (f *File) Stat() (fs.FileInfo, error) { return f.info, nil }

// Read reads from the file's offset, and the guest sends a few MiB ahead of it.
func (f *File) Read(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.ctx.Err() != nil:
		return 0, f.fail("read", f.ctx.Err())
	case f.ended:
		return 0, io.EOF
	case len(f.unread) == 0 && len(p) > 0:
		f.stopResting()
		var err error
		if f.unread, err = f.stream.next(); err != nil {
			f.ended = errors.Is(err, io.EOF)
			return 0, f.fail("read", err)
		}
		f.restLater()
	}
	n := copy(p, f.unread)
	f.unread = f.unread[n:]
	return n, nil
}

// restLater lets go of the guest unless more is asked of it soon.
func (f *File) restLater() {
	delay := restAfter
	if f.stream.fleeting {
		delay = restAfterFleeting
	}
	f.rest = time.AfterFunc(delay, f.stream.cancel)
}

func (f *File) stopResting() {
	if f.rest != nil && !f.rest.Stop() {
		f.stream.drop()
	}
	f.rest = nil
}

// ReadAt reads a range, and the guest sends no more than that.
func (f *File) ReadAt(p []byte, offset int64) (n int, err error) {
	if offset < 0 || offset > math.MaxInt64-int64(len(p)) {
		return 0, f.fail("read", fs.ErrInvalid)
	}
	if len(p) == 0 {
		return 0, nil
	}
	stream := f.streamOf(offset, offset+int64(len(p)))
	defer stream.drop()
	// Reading on to the end of the RPC spares the guest a cancellation.
	for err == nil {
		var data []byte
		if data, err = stream.next(); len(data) > len(p)-n {
			return n, f.fail("read", errors.New("the guest sent more than was asked for"))
		}
		n += copy(p[n:], data)
	}
	if n == len(p) {
		return n, nil
	}
	return n, f.fail("read", err)
}

// Seek sets the offset of the next Read. The end is where it was when the file was opened.
func (f *File) Seek(offset int64, whence int) (int64, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	current := f.stream.offset - int64(len(f.unread))
	switch whence {
	case io.SeekStart:
	case io.SeekCurrent:
		offset += current
	case io.SeekEnd:
		offset += f.info.Size()
	default:
		offset = -1
	}
	switch {
	case f.ctx.Err() != nil:
		return 0, f.fail("seek", f.ctx.Err())
	case offset < 0:
		return 0, f.fail("seek", fs.ErrInvalid)
	case f.info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) != 0:
		return 0, f.fail("seek", syscall.ESPIPE)
	case offset != current:
		f.stopResting()
		f.stream.drop()
		f.stream, f.unread, f.ended = f.streamOf(offset, 0), nil, false
	}
	return offset, nil
}

// ReadDir returns the next entries of a directory, as [fs.ReadDirFile] describes.
func (f *File) ReadDir(n int) (entries []fs.DirEntry, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ctx.Err() != nil {
		return nil, f.fail("readdir", f.ctx.Err())
	}
	if !f.listed {
		if f.entries, err = f.session.ReadDir(f.ctx, f.name); err != nil {
			return nil, err
		}
		f.listed = true
	}
	if n > 0 && len(f.entries) == 0 {
		return nil, io.EOF
	}
	if n <= 0 || n > len(f.entries) {
		n = len(f.entries)
	}
	entries, f.entries = f.entries[:n:n], f.entries[n:]
	return entries, nil
}

// Close ends any read that is waiting.
func (f *File) Close() error {
	if errors.Is(context.Cause(f.ctx), fs.ErrClosed) {
		return f.fail("close", fs.ErrClosed)
	}
	f.close(fs.ErrClosed)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stopResting()
	return nil
}

func (f *File) fail(op string, err error) error {
	switch {
	case errors.Is(err, io.EOF):
		return io.EOF
	case errors.Is(context.Cause(f.ctx), fs.ErrClosed):
		err = fs.ErrClosed
	}
	return pathError(op, f.name, err)
}
