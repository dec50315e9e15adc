package host

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// WriteFile replaces a file's contents in one step, and returns once they are on disk. If it fails or
// is canceled before all is sent, the file stays as it was. A symbolic link is followed. An existing file
// keeps its mode, owner, ACL and extended attributes, and a new one gets perm less the umask, 022. The user must be allowed
// to write both the file and its directory, and to give a new file that owner.
//
// What is not a regular file, such as a FIFO, a device or a setting in /proc, is written in place.
func (s *Session) WriteFile(ctx context.Context, name string, data []byte, perm fs.FileMode) error {
	return s.WriteFileFrom(ctx, name, bytes.NewReader(data), perm)
}

// WriteFileFrom is [Session.WriteFile] for contents of any size. If the connection is lost or the session
// is put to sleep, it starts again if source is an [io.Seeker], and otherwise fails with [ErrInterrupted].
func (s *Session) WriteFileFrom(ctx context.Context, name string, source io.Reader, perm fs.FileMode) error {
	return pathError("write", name, s.write(ctx, &pb.WriteTarget{File: s.ref(name), Mode: linuxMode(perm)}, source))
}

func (s *Session) write(ctx context.Context, target *pb.WriteTarget, source io.Reader) error {
	var furthest int64
	for r := new(retry.Backoff); ; {
		w := fileWrite{source: source}
		err := w.attempt(s.fileRoute(ctx), s.files(), target)
		if err == nil || w.sourceFailed {
			return err
		}
		if w.taken > furthest {
			furthest = w.taken
			r.Reset()
		}
		if err := r.Wait(ctx, err); err != nil {
			return err
		}
		if w.taken > 0 && (w.inPlace || !rewind(source, w.taken)) {
			return fmt.Errorf("%w after %d bytes, which can't be sent again", ErrInterrupted, w.taken)
		}
	}
}

func rewind(source io.Reader, n int64) bool {
	seeker, ok := source.(io.Seeker)
	if !ok {
		return false
	}
	_, err := seeker.Seek(-n, io.SeekCurrent)
	return err == nil
}

// A fileWrite is one attempt at writing a file.
type fileWrite struct {
	source       io.Reader
	taken        int64
	sourceFailed bool
	inPlace      bool
}

var chunks = sync.Pool{New: func() any { return new([protocol.MaxBulk]byte) }}

func (w *fileWrite) attempt(ctx context.Context, files pb.FileServiceClient, target *pb.WriteTarget) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := files.Write(ctx)
	if err != nil {
		return err
	}
	_ = stream.Send(&pb.WriteRequest{Target: target}) // when a Send fails, Recv says why
	opened, err := stream.Recv()
	if err != nil {
		return err
	}
	w.inPlace = opened.GetInPlace()

	chunk := chunks.Get().(*[protocol.MaxBulk]byte)
	defer chunks.Put(chunk)
	for ended := false; !ended; {
		n, err := w.source.Read(chunk[:])
		w.taken += int64(n)
		if ended = err == io.EOF; err != nil && !ended {
			w.sourceFailed = true
			return err
		}
		if err := ctx.Err(); err != nil {
			return err // what ended the context may also have cut the source short
		}
		if stream.Send(&pb.WriteRequest{Data: chunk[:n], Commit: ended}) != nil {
			break
		}
	}
	switch _, err = stream.Recv(); {
	case errors.Is(err, io.EOF):
		return nil
	case err == nil:
		return errors.New("the guest answered twice")
	}
	return err
}
