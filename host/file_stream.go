package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/waxvm/waxvm/host/internal/retry"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

var (
	errFileChanged = fmt.Errorf("%w, and the file has changed since; open it again", ErrInterrupted)
	errNoResume    = fmt.Errorf("%w, and this kind of file can't be resumed", ErrInterrupted)
)

// A fileVersion is the file as it was when bytes were first read from it.
type fileVersion struct{ first atomic.Pointer[pb.FileInfo] }

// matches reports whether bytes of a file that is now so described go with those read before.
func (v *fileVersion) matches(now *pb.FileInfo) bool {
	v.first.CompareAndSwap(nil, now)
	was := v.first.Load()
	if !stored(was) && !stored(now) {
		return true // its attributes say nothing about its contents
	}
	return was.GetInode() == now.GetInode() && was.GetSize() == now.GetSize() && was.GetModified().AsTime().Equal(now.GetModified().AsTime())
}

// stored tells a file that holds its bytes from one that makes them up as it is read, as in /proc.
func stored(info *pb.FileInfo) bool {
	return fileMode(info.GetMode()).IsRegular() && info.GetSize() > 0
}

// A fileStream reads a range of a file, over as many RPCs as that takes.
type fileStream struct {
	session *Session
	ctx     context.Context
	name    string
	version *fileVersion
	offset  int64
	end     int64 // zero means the file's own

	rpc      pb.FileService_ReadClient // nil between RPCs
	cancel   context.CancelFunc
	info     *pb.FileInfo // from the latest RPC
	size     int64        // what that claims
	fleeting bool         // it has given bytes that another RPC could not follow on from
	restarts int
}

// next returns some bytes, or io.EOF.
func (f *fileStream) next() ([]byte, error) {
	for r := new(retry.Backoff); ; {
		data, err := f.receive()
		switch {
		case err == nil && len(data) == 0:
			continue
		case err == nil:
			return data, nil
		}
		f.drop()
		if errors.Is(err, io.EOF) {
			return nil, io.EOF
		}
		if err := r.Wait(f.ctx, err); err != nil {
			return nil, err
		}
	}
}

func (f *fileStream) receive() ([]byte, error) {
	if f.rpc == nil {
		if err := f.open(); err != nil {
			return nil, err
		}
	}
	response, err := f.rpc.Recv()
	data := response.GetData()
	if len(data) == 0 {
		return nil, err
	}
	if !f.version.matches(f.info) {
		return nil, errFileChanged
	}
	f.offset += int64(len(data))
	f.fleeting = !stored(f.info)
	return data, nil
}

func (f *fileStream) open() (err error) {
	if f.fleeting {
		return errNoResume
	}
	request := &pb.ReadRequest{File: f.session.ref(f.name), Offset: f.offset}
	if f.end > 0 {
		if request.Length = f.end - f.offset; request.Length <= 0 {
			return io.EOF
		}
	}
	var ctx context.Context
	ctx, f.cancel = context.WithCancel(f.session.fileRoute(f.ctx))
	if f.rpc, err = f.session.files().Read(ctx, request); err != nil {
		return err
	}
	first, err := f.rpc.Recv()
	if err != nil {
		return err
	}
	f.info, f.size = first.GetInfo(), first.GetInfo().GetSize()
	// Checking before any bytes come notices a file that now ends before the offset.
	if f.version.first.Load() != nil && !f.version.matches(f.info) {
		return errFileChanged
	}
	return nil
}

// drop ends the current RPC, if any. The next read makes another.
func (f *fileStream) drop() {
	if f.cancel != nil {
		f.cancel()
	}
	f.rpc, f.cancel = nil, nil
}

// restart goes back to the beginning of a file that has changed, unless it keeps changing.
func (f *fileStream) restart() bool {
	f.offset, f.version = 0, new(fileVersion)
	f.restarts++
	return f.restarts <= 3
}
