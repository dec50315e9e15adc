// Package diffstream reads a guest's answer to CheckpointService.Diff. The guest is not trusted, so a Stream passes on
// only what the API allows, and holds one message at a time.
package diffstream

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/waxvm/waxvm/host/internal/hosterr"
	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// maxSkipped limits the contents that a stream reads only to discard them. A sparse file can have terabytes of those.
const maxSkipped = 4 << 30

// A Stream is one diff. Its paths are clean, relative and in order, so that no path has two places in that order.
type Stream struct {
	Span *pb.DiffSpan
	// Skip, if set, reports whether Next must leave a difference out.
	Skip func(*pb.Difference) (bool, error)

	ctx      context.Context
	request  *pb.DiffRequest
	rpc      pb.CheckpointService_DiffClient
	waiting  []*pb.Difference // the rest of the latest message
	ended    bool
	lastPath string   // that of the latest difference, or empty before the first
	unread   [2]int64 // the bytes of the old and the new file that the guest has still to send
	skipped  int64    // the bytes of all the contents that were discarded
}

// Open starts a diff. It retries until the guest has sent the first differences, or has said that there are none.
// The caller must end ctx to release the stream.
func Open(ctx context.Context, service pb.CheckpointServiceClient, request *pb.DiffRequest) (*Stream, error) {
	var backoff retry.Backoff
	for {
		s := &Stream{ctx: ctx, request: request}
		err := s.start(service)
		if err == nil {
			return s, nil
		}
		if err := backoff.Wait(ctx, err); err != nil {
			return nil, err
		}
	}
}

func (s *Stream) start(service pb.CheckpointServiceClient) (err error) {
	if s.rpc, err = service.Diff(s.ctx, s.request); err != nil {
		return err
	}
	first, err := s.rpc.Recv()
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	s.Span = first.GetSpan()
	if err := checkSpan(s.Span, s.request); err != nil {
		return err
	}
	return s.fill()
}

// fill waits until a difference is waiting or the diff has ended.
func (s *Stream) fill() error {
	for len(s.waiting) == 0 && !s.ended {
		response, err := s.rpc.Recv()
		switch {
		case errors.Is(err, io.EOF):
			s.ended = true
		case err != nil:
			return err
		case response.GetDifferences() == nil:
			return malformed("another message in place of differences")
		case len(response.GetDifferences().GetDifferences()) > protocol.MaxDifferences:
			return malformed("over %d differences in one message", protocol.MaxDifferences)
		}
		s.waiting = response.GetDifferences().GetDifferences()
	}
	return nil
}

// Next returns the next difference, or [io.EOF] after the last. It skips any contents that the caller has not asked for.
func (s *Stream) Next() (*pb.Difference, error) {
	for {
		d, err := s.next()
		if err != nil || s.Skip == nil {
			return d, err
		}
		if skip, err := s.Skip(d); err != nil || !skip {
			return d, err
		}
	}
}

func (s *Stream) next() (*pb.Difference, error) {
	if err := s.CopyContents(io.Discard, io.Discard); err != nil {
		return nil, err
	}
	if err := s.fill(); err != nil {
		return nil, s.broken(err)
	}
	if s.ended {
		return nil, io.EOF
	}
	d := s.waiting[0]
	s.waiting = s.waiting[1:]
	if err := checkDifference(d, s.request.GetContents()); err != nil {
		return nil, err
	}
	path := Path(d)
	if s.lastPath != "" && !comesBefore(s.lastPath, path) {
		return nil, malformed("%.80q out of order", path)
	}
	s.lastPath = path
	if d.GetContentsFollow() {
		if len(s.waiting) > 0 {
			return nil, malformed("further differences in place of the contents of %.80q", path)
		}
		s.unread = [2]int64{Size(d.GetOld()), Size(d.GetNew())}
	}
	return d, nil
}

// CopyContents copies the old and the new contents of the latest difference, if they follow it.
// Each writer gets exactly as many bytes as [Size] gives for its side.
func (s *Stream) CopyContents(before, after io.Writer) error {
	for side, w := range []io.Writer{before, after} {
		if w == io.Discard {
			if s.unread[side] > maxSkipped-s.skipped {
				return fmt.Errorf("%w: with %.200q, the changed files that the patch leaves out have over %d GiB; delete those, or choose a directory without them",
					hosterr.ErrExhausted, s.lastPath, maxSkipped>>30)
			}
			s.skipped += s.unread[side]
		}
		for s.unread[side] > 0 {
			response, err := s.rpc.Recv()
			if err != nil && !errors.Is(err, io.EOF) {
				return s.broken(err)
			}
			data := response.GetData()
			if len(data) == 0 || int64(len(data)) > min(s.unread[side], protocol.MaxChunk) {
				return malformed("contents that don't match the size of %.80q", s.lastPath)
			}
			s.unread[side] -= int64(len(data))
			if _, err := w.Write(data); err != nil {
				return err
			}
		}
	}
	return nil
}

// broken explains a failure in the middle of the diff. The diff is not resumed, since the files may have changed.
func (s *Stream) broken(err error) error {
	if retry.LostConnection(err) {
		err = fmt.Errorf("%w: the connection to the guest was lost before the end of the diff; ask for it again", hosterr.ErrInterrupted)
	}
	return retry.ContextError(s.ctx, err)
}

// Path returns the new path of a difference, or the old path if it was removed.
func Path(d *pb.Difference) string {
	if d.GetNew() != nil {
		return string(d.GetNew().GetPath())
	}
	return string(d.GetOld().GetPath())
}

// Size returns the size of a regular file, and zero for anything else.
func Size(v *pb.FileVersion) int64 {
	if isRegular(v) {
		return v.GetSize()
	}
	return 0
}
