package guestfs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/waxvm/waxvm/host/internal/hosterr"
	"github.com/waxvm/waxvm/host/internal/retry"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

var (
	errFileChanged = fmt.Errorf("%w, and the file has changed since; open it again", hosterr.ErrInterrupted)
	errNoResume    = fmt.Errorf("%w, and this kind of file can't be resumed", hosterr.ErrInterrupted)
)

// A fileVersion remembers a file's attributes from when its first bytes were read.
type fileVersion struct{ first atomic.Pointer[pb.FileInfo] }

// matches reports whether now describes the same contents as the first info that it was given.
func (v *fileVersion) matches(now *pb.FileInfo) bool {
	v.first.CompareAndSwap(nil, now)
	first := v.first.Load()
	if !hasStoredContents(first) && !hasStoredContents(now) {
		return true // the attributes of such a file say nothing about its contents
	}
	return first.GetInode() == now.GetInode() && first.GetSize() == now.GetSize() &&
		first.GetModified().AsTime().Equal(now.GetModified().AsTime())
}

// hasStoredContents is false for a file whose contents are produced as it is read, such as a FIFO or a file in /proc.
func hasStoredContents(info *pb.FileInfo) bool {
	return FileMode(info.GetMode()).IsRegular() && info.GetSize() > 0
}

// A rangeReader reads a range of a file. When a stream breaks or is closed, it opens another at the same offset.
type rangeReader struct {
	client  Client
	ctx     context.Context
	name    string
	version *fileVersion
	offset  int64
	end     int64 // zero means the end of the file

	stream      pb.FileService_ReadClient // nil between streams
	cancel      context.CancelFunc
	info        *pb.FileInfo // from the latest stream
	unresumable bool         // bytes have been read, and a new stream could not continue after them
}

// next returns at least one byte, or an error. The error at the end of the range is io.EOF.
func (r *rangeReader) next() ([]byte, error) {
	var backoff retry.Backoff
	for {
		data, err := r.receive()
		switch {
		case err == nil && len(data) == 0:
			continue
		case err == nil:
			return data, nil
		}
		r.closeStream()
		if errors.Is(err, io.EOF) {
			return nil, io.EOF
		}
		if err := backoff.Wait(r.ctx, err); err != nil {
			return nil, err
		}
	}
}

func (r *rangeReader) receive() ([]byte, error) {
	if r.stream == nil {
		if err := r.openStream(); err != nil {
			return nil, err
		}
	}
	response, err := r.stream.Recv()
	data := response.GetData()
	if len(data) == 0 {
		return nil, err
	}
	if !r.version.matches(r.info) {
		return nil, errFileChanged
	}
	r.offset += int64(len(data))
	r.unresumable = !hasStoredContents(r.info)
	return data, nil
}

func (r *rangeReader) openStream() error {
	if r.unresumable {
		return errNoResume
	}
	request := &pb.ReadRequest{File: r.client.ref(r.name), Offset: r.offset}
	if r.end > 0 {
		if r.offset >= r.end {
			return io.EOF
		}
		request.Length = r.end - r.offset
	}
	ctx, cancel := context.WithCancel(r.ctx)
	r.cancel = cancel
	stream, err := r.client.service().Read(ctx, request)
	if err != nil {
		return err
	}
	header, err := stream.Recv()
	if err != nil {
		return err
	}
	r.stream = stream
	r.info = header.GetInfo()
	// A file that has shrunk to less than the offset sends no data, so the check in receive would miss the change.
	if r.version.first.Load() != nil && !r.version.matches(r.info) {
		return errFileChanged
	}
	return nil
}

// closeStream ends the current stream, if there is one. The next read opens another.
func (r *rangeReader) closeStream() {
	if r.cancel != nil {
		r.cancel()
	}
	r.stream = nil
	r.cancel = nil
}
