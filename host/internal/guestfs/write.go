package guestfs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"

	"github.com/waxvm/waxvm/host/internal/hosterr"
	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// WriteFile replaces a file's contents with those of source.
func (c Client) WriteFile(ctx context.Context, name string, source io.Reader, perm fs.FileMode) error {
	return pathError("write", name, c.write(ctx, &pb.WriteTarget{File: c.ref(name), Mode: linuxMode(perm)}, source))
}

// write sends source to the guest. If the stream breaks, it rewinds source and starts again.
func (c Client) write(ctx context.Context, target *pb.WriteTarget, source io.Reader) error {
	var (
		backoff  retry.Backoff
		furthest int64
	)
	for {
		attempt := writeAttempt{source: source}
		err := attempt.run(ctx, c.service(), target)
		if err == nil || attempt.sourceFailed {
			return err
		}
		if attempt.read > furthest {
			furthest = attempt.read
			backoff.Reset()
		}
		if err := backoff.Wait(ctx, err); err != nil {
			return err
		}
		if !attempt.rewind() {
			return fmt.Errorf("%w after %d bytes, which can't be sent again", hosterr.ErrInterrupted, attempt.read)
		}
	}
}

// A writeAttempt sends a file over one stream.
type writeAttempt struct {
	source       io.Reader
	read         int64 // how many bytes have been read from source
	sourceFailed bool
	inPlace      bool // the target is not a regular file, so bytes take effect as they arrive
}

var chunks = sync.Pool{New: func() any { return new([protocol.MaxBulk]byte) }}

func (w *writeAttempt) run(ctx context.Context, files pb.FileServiceClient, target *pb.WriteTarget) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := files.Write(ctx)
	if err != nil {
		return err
	}
	_ = stream.Send(&pb.WriteRequest{Target: target}) // Recv reports the error
	opened, err := stream.Recv()
	if err != nil {
		return err
	}
	w.inPlace = opened.GetInPlace()
	if err := w.sendContents(ctx, stream); err != nil {
		return err
	}
	_, err = stream.Recv()
	switch {
	case errors.Is(err, io.EOF):
		return nil
	case err == nil:
		return errors.New("the guest answered twice")
	}
	return err
}

// sendContents sends all of the source and commits it. If the stream breaks, it returns nil, and Recv reports the error.
func (w *writeAttempt) sendContents(ctx context.Context, stream pb.FileService_WriteClient) error {
	chunk := chunks.Get().(*[protocol.MaxBulk]byte)
	defer chunks.Put(chunk)
	for {
		n, err := w.source.Read(chunk[:])
		w.read += int64(n)
		eof := err == io.EOF // a wrapped io.EOF is a failure
		if err != nil && !eof {
			w.sourceFailed = true
			return err
		}
		if err := ctx.Err(); err != nil {
			return err // whatever ended the context may also have cut the source short
		}
		if err := stream.Send(&pb.WriteRequest{Data: chunk[:n], Commit: eof}); err != nil || eof {
			return nil
		}
	}
}

// rewind prepares the source for another attempt, and reports whether one is possible.
func (w *writeAttempt) rewind() bool {
	if w.read == 0 {
		return true
	}
	seeker, ok := w.source.(io.Seeker)
	if !ok || w.inPlace {
		return false
	}
	_, err := seeker.Seek(-w.read, io.SeekCurrent)
	return err == nil
}
