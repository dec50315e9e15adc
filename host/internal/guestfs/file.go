package guestfs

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

// An open stream keeps the session awake, so a File closes its stream when it has not been read for this long.
const (
	idleTimeout            = 5 * time.Second
	idleTimeoutUnresumable = time.Minute // for a file whose reading can't continue on a new stream
)

// A File is a file or a directory that is open for reading. It is safe for concurrent use.
type File struct {
	client  Client
	name    string
	info    fs.FileInfo
	ctx     context.Context
	cancel  context.CancelCauseFunc
	version fileVersion

	mu        sync.Mutex
	reader    *rangeReader
	buffered  []byte // received, and not yet returned by Read
	eof       bool
	idleTimer *time.Timer
	listed    bool          // the directory has been listed
	entries   []fs.DirEntry // listed, and not yet returned by ReadDir
}

// Open opens a file or a directory for reading. Reads fail once ctx ends.
func (c Client) Open(ctx context.Context, name string) (*File, error) {
	info, err := c.stat(ctx, "open", name, &pb.StatRequest{Readable: true})
	if err != nil {
		return nil, err
	}
	return c.NewFile(ctx, name, info), nil
}

// NewFile is [Client.Open] for a caller that already has the file's info. It makes no RPC, so errors appear at the first read.
func (c Client) NewFile(ctx context.Context, name string, info fs.FileInfo) *File {
	f := &File{client: c, name: name, info: info}
	f.ctx, f.cancel = context.WithCancelCause(ctx)
	f.reader = f.newReader(0, 0)
	return f
}

func (f *File) newReader(offset, end int64) *rangeReader {
	return &rangeReader{client: f.client, ctx: f.ctx, name: f.name, version: &f.version, offset: offset, end: end}
}

// Stat describes the file as it was when it was opened.
func (f *File) Stat() (fs.FileInfo, error) { return f.info, nil }

// Read reads from the file's offset.
func (f *File) Read(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.ctx.Err() != nil:
		return 0, f.fail("read", f.ctx.Err())
	case f.eof:
		return 0, io.EOF
	case len(f.buffered) == 0 && len(p) > 0:
		f.stopIdleTimer()
		data, err := f.reader.next()
		if err != nil {
			f.eof = errors.Is(err, io.EOF)
			return 0, f.fail("read", err)
		}
		f.buffered = data
		f.startIdleTimer()
	}
	n := copy(p, f.buffered)
	f.buffered = f.buffered[n:]
	return n, nil
}

func (f *File) startIdleTimer() {
	timeout := idleTimeout
	if f.reader.unresumable {
		timeout = idleTimeoutUnresumable
	}
	f.idleTimer = time.AfterFunc(timeout, f.reader.cancel)
}

func (f *File) stopIdleTimer() {
	if f.idleTimer != nil && !f.idleTimer.Stop() {
		f.reader.closeStream() // the timer has canceled it
	}
	f.idleTimer = nil
}

// ReadAt reads a range over a stream of its own.
func (f *File) ReadAt(p []byte, offset int64) (n int, err error) {
	if offset < 0 || offset > math.MaxInt64-int64(len(p)) {
		return 0, f.fail("read", fs.ErrInvalid)
	}
	if len(p) == 0 {
		return 0, nil
	}
	reader := f.newReader(offset, offset+int64(len(p)))
	defer reader.closeStream()
	// The loop reads to the end of the stream even when p is full, so that the guest need not handle a cancellation.
	for err == nil {
		var data []byte
		data, err = reader.next()
		if len(data) > len(p)-n {
			return n, f.fail("read", errors.New("the guest sent more than was asked for"))
		}
		n += copy(p[n:], data)
	}
	if n == len(p) {
		return n, nil
	}
	return n, f.fail("read", err)
}

// Seek sets the offset of the next Read.
func (f *File) Seek(offset int64, whence int) (int64, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	current := f.reader.offset - int64(len(f.buffered))
	switch whence {
	case io.SeekStart:
	case io.SeekCurrent:
		offset += current
	case io.SeekEnd:
		offset += f.info.Size()
	default:
		offset = -1 // refused below
	}
	switch {
	case f.ctx.Err() != nil:
		return 0, f.fail("seek", f.ctx.Err())
	case offset < 0:
		return 0, f.fail("seek", fs.ErrInvalid)
	case f.info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) != 0:
		return 0, f.fail("seek", syscall.ESPIPE)
	case offset != current:
		f.stopIdleTimer()
		f.reader.closeStream()
		f.reader = f.newReader(offset, 0)
		f.buffered = nil
		f.eof = false
	}
	return offset, nil
}

// ReadDir returns the next entries of a directory, as [fs.ReadDirFile] describes.
func (f *File) ReadDir(n int) ([]fs.DirEntry, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ctx.Err() != nil {
		return nil, f.fail("readdir", f.ctx.Err())
	}
	if !f.listed {
		entries, err := f.client.ReadDir(f.ctx, f.name)
		if err != nil {
			return nil, err
		}
		f.entries = entries
		f.listed = true
	}
	if n > 0 && len(f.entries) == 0 {
		return nil, io.EOF
	}
	if n <= 0 || n > len(f.entries) {
		n = len(f.entries)
	}
	next := f.entries[:n:n]
	f.entries = f.entries[n:]
	return next, nil
}

// Close closes the file, and interrupts any read that is waiting.
func (f *File) Close() error {
	if f.closed() {
		return f.fail("close", fs.ErrClosed)
	}
	f.cancel(fs.ErrClosed)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stopIdleTimer()
	return nil
}

func (f *File) closed() bool { return errors.Is(context.Cause(f.ctx), fs.ErrClosed) }

func (f *File) fail(op string, err error) error {
	switch {
	case errors.Is(err, io.EOF):
		return io.EOF
	case f.closed():
		err = fs.ErrClosed
	}
	return pathError(op, f.name, err)
}
