//go:build linux

// Package files serves FileService. The init never touches a path or a descriptor of the tenant's:
// each operation runs in a helper, which can block nothing but itself and is killed if its RPC ends.
package files

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/tenantns"
	"github.com/waxvm/waxvm/guest/internal/wire"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const (
	// Writes have a limit of their own, since each can hold a window of data in the init,
	// and may be waiting for a read.
	maxWrites = 8
	maxOthers = 24
	// turnPatience is how long an operation waits for one of those to end.
	turnPatience = time.Minute
	// tidyTime is how long a helper that is changing something outlives its RPC, to finish or to undo.
	tidyTime = time.Second
)

// Server is the FileService.
type Server struct {
	pb.UnimplementedFileServiceServer
	helpers        pool
	writes, others turns
	changes        history
}

// NewServer returns a server that asks for the space only once RPCs come.
func NewServer(namespaces func() *tenantns.Namespaces) *Server {
	return &Server{helpers: pool{namespaces: namespaces}, writes: make(turns, maxWrites), others: make(turns, maxOthers)}
}

var buffers = sync.Pool{New: func() any { return new([wire.MaxRead]byte) }}

// turns has an element for each operation that is running.
type turns chan struct{}

func (t turns) take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return errkind.Interrupted.Errorf("%v", ctx.Err())
	case <-time.After(turnPatience):
		return errkind.Exhausted.Errorf(
			"%d other file operations, the limit, have been running for %v; cancel those that hang", cap(t), turnPatience)
	}
}

// run gives a helper to do, and kills it if ctx ends, or a little later if it is changing something.
func (s *Server) run(ctx context.Context, file *pb.FileRef, op string, do func(helper io.ReadWriter) error) error {
	if len(file.GetPath()) > protocol.MaxPath {
		return refusal(unix.ENAMETOOLONG)
	}
	turns, delay := s.others, tidyTime
	switch op {
	case wire.FileWrite:
		turns = s.writes
	case wire.FileStat, wire.FileReadLink, wire.FileList, wire.FileRead:
		delay = 0
	}
	if err := turns.take(ctx); err != nil {
		return err
	}
	defer func() { <-turns }()

	user := string(file.GetUser())
	helper, err := s.helpers.get(ctx, user)
	if err != nil {
		return notStarted(ctx, err)
	}
	spare := context.AfterFunc(ctx, func() { time.AfterFunc(delay, func() { helper.Close() }) })
	err = do(helper)
	failure, refused := errors.AsType[*wire.Failure](err)
	if spare() && (err == nil || refused && op != wire.FileWrite) {
		s.helpers.put(user, helper)
	} else {
		helper.Close()
	}
	switch _, explained := errkind.Of(err); {
	case err == nil || explained:
		return err
	case refused && failure.Errno != 0:
		return refusal(unix.Errno(failure.Errno))
	case refused:
		return errkind.Other.Errorf("%v", failure)
	}
	return errkind.Interrupted.Errorf("the process that served the operation was killed")
}

// refusal is the error of an operation that the kernel refused, or would.
func refusal(errno unix.Errno) error {
	return &errkind.Error{Message: errno.Error(), Errno: int32(errno)}
}

// notStarted explains why there is no helper.
func notStarted(ctx context.Context, err error) error {
	failure, reported := errors.AsType[*wire.Failure](err)
	switch {
	case ctx.Err() != nil || errors.Is(err, tenantns.ErrStopped):
		return errkind.Interrupted.Errorf("%v", err)
	case reported && failure.Step == wire.StepUser:
		return errkind.Invalid.Errorf("%v", err)
	}
	return errkind.Exhausted.Errorf("the guest could not start a process for the operation: %v", err)
}
