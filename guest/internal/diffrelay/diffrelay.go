//go:build linux

// Package diffrelay runs a diff in waxvm-layers, and passes what it finds to a gRPC stream.
package diffrelay

import (
	"bufio"
	"context"
	"errors"
	"io"
	"strings"
	"sync/atomic"

	"github.com/waxvm/waxvm/guest/internal/wire"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	waxvmv1 "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const (
	maxRunning   = 4        // each is a process, which takes from 2 to 16 MiB
	maxBatchSize = 64 << 10 // a batch is sent once it has this many bytes
)

// A Relay limits how many diffs run at once. The zero Relay is ready for use.
type Relay struct{ running atomic.Int32 }

// A Runner runs waxvm-layers, as tenantns.Namespaces.RunLayers does.
type Runner func(ctx context.Context, read func(output io.Reader) error, args ...string) error

// Diff sends all the responses to a request. The first has the span, whose directory Diff sets.
func (r *Relay) Diff(ctx context.Context, run Runner, request wire.DiffRequest, span *waxvmv1.DiffSpan, send func(*waxvmv1.DiffResponse) error) error {
	if len(request.Dir) > wire.MaxDiffPath || strings.Contains(request.Dir, "\x00") {
		return errkind.Invalid.Errorf("the directory to compare must have at most %d bytes, and no zero byte", wire.MaxDiffPath)
	}
	defer r.running.Add(-1)
	if r.running.Add(1) > maxRunning {
		return errkind.Exhausted.Errorf("%d diffs of this session are running already; try again when one has ended", maxRunning)
	}
	s := stream{span: span, send: send}
	if err := run(ctx, s.relay, append([]string{"diff"}, request.Args()...)...); err != nil {
		return withKind(err)
	}
	return s.flush()
}

func withKind(err error) error {
	failure, ok := errors.AsType[*wire.Failure](err)
	if !ok {
		return err
	}
	kind := errkind.Other
	switch failure.Step {
	case wire.StepDirectory:
		kind = errkind.NotFound
	case wire.StepPath:
		kind = errkind.Invalid
	case wire.StepLimit:
		kind = errkind.Exhausted
	}
	return kind.Errorf("%s", failure.Message)
}

type stream struct {
	span      *waxvmv1.DiffSpan
	send      func(*waxvmv1.DiffResponse) error
	batch     []*waxvmv1.Difference
	batchSize int
}

func (s *stream) relay(output io.Reader) error {
	buffered := bufio.NewReaderSize(output, 16<<10)
	for {
		reply, err := wire.ReadReply(buffered, 2)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		switch reply[0] {
		case wire.DiffDir:
			s.span.Dir = []byte(reply[1])
			err = s.send(&waxvmv1.DiffResponse{Response: &waxvmv1.DiffResponse_Span{Span: s.span}})
		case wire.DiffDifference:
			err = s.add(reply[1])
		case wire.DiffData:
			err = s.send(&waxvmv1.DiffResponse{Response: &waxvmv1.DiffResponse_Data{Data: []byte(reply[1])}})
		}
		if err != nil {
			return err
		}
	}
}

func (s *stream) add(packed string) error {
	d, err := wire.UnpackDifference(packed)
	if err != nil {
		return err
	}
	s.batch = append(s.batch, &waxvmv1.Difference{
		Old: fileVersion(d.Old), New: fileVersion(d.New),
		ContentsDiffer: d.ContentsDiffer, AttributesDiffer: d.AttributesDiffer, ContentsFollow: d.ContentsFollow,
	})
	s.batchSize += len(packed)
	if d.ContentsFollow || len(s.batch) == protocol.MaxDifferences || s.batchSize >= maxBatchSize {
		return s.flush()
	}
	return nil
}

func fileVersion(v wire.FileVersion) *waxvmv1.FileVersion {
	if v.Path == "" {
		return nil
	}
	return &waxvmv1.FileVersion{Path: []byte(v.Path), Mode: v.Mode, Uid: v.UID, Gid: v.GID, Size: v.Size, Target: []byte(v.Target)}
}

func (s *stream) flush() error {
	if len(s.batch) == 0 {
		return nil
	}
	batch := &waxvmv1.Differences{Differences: s.batch}
	s.batch, s.batchSize = nil, 0
	return s.send(&waxvmv1.DiffResponse{Response: &waxvmv1.DiffResponse_Differences{Differences: batch}})
}
