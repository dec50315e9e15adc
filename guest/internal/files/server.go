//go:build linux

// Package files is the guest's FileService.
//
// The init never touches the tenant's paths or descriptors. Each RPC sends a wire.FileRequest to a helper
// in the tenant's namespaces, and relays the replies. A path that hangs blocks only that helper, and the
// helper is killed when its RPC ends. A few idle helpers are kept for reuse (pool.go).
package files

import (
	"context"
	"errors"
	"io"
	"strings"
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
	// These limit concurrent operations. Writes have a lower limit of their own, because each write can
	// buffer data in the init, and may be waiting for a read that feeds it.
	maxWrites = 8
	maxOthers = 24
	// maxWatches limits open watches. Each has a helper to itself, and may never end, so none waits for another.
	maxWatches = 32
	// queueTimeout is how long an operation waits when its limit has been reached.
	queueTimeout = time.Minute
	// cleanupGrace is how long a helper that is making a change outlives its RPC, to finish or undo the
	// change.
	cleanupGrace = time.Second
)

// Server implements FileService.
type Server struct {
	pb.UnimplementedFileServiceServer
	helpers                 pool
	writes, others, watches semaphore
	changes                 history
}

// NewServer returns a Server. It does not call namespaces before the first RPC.
func NewServer(namespaces func() *tenantns.Namespaces) *Server {
	return &Server{
		helpers: pool{namespaces: namespaces},
		writes:  make(semaphore, maxWrites), others: make(semaphore, maxOthers), watches: make(semaphore, maxWatches),
	}
}

var buffers = sync.Pool{New: func() any { return new([wire.MaxRead]byte) }}

// A semaphore holds one element for each running operation.
type semaphore chan struct{}

func (s semaphore) acquire(ctx context.Context) error {
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return errkind.Interrupted.Errorf("%v", ctx.Err())
	case <-time.After(queueTimeout):
		return errkind.Exhausted.Errorf(
			"%d other file operations, the limit, have been running for %v; cancel those that hang", cap(s), queueTimeout)
	}
}

func (s semaphore) release() { <-s }

// acquireWatch is acquire for a watch, which fails at once if the limit has been reached.
func (s semaphore) acquireWatch(context.Context) error {
	select {
	case s <- struct{}{}:
		return nil
	default:
		return errkind.Exhausted.Errorf("the session has %d watches, which is the limit; end one first", cap(s))
	}
}

// run waits until the limits allow one more operation, and then calls withHelper.
func (s *Server) run(ctx context.Context, file *pb.FileRef, op string, do func(helper io.ReadWriter) error) error {
	if len(file.GetPath()) > protocol.MaxPath {
		return errnoError(unix.ENAMETOOLONG)
	}
	slots, acquire := s.others, semaphore.acquire
	switch op {
	case wire.FileWrite:
		slots = s.writes
	case wire.FileWatch:
		slots, acquire = s.watches, semaphore.acquireWatch
	}
	if err := acquire(slots, ctx); err != nil {
		return err
	}
	defer slots.release()
	return s.withHelper(ctx, file, op, do)
}

// withHelper calls do with a helper, and converts its error for the client. If ctx ends, the helper is killed: at
// once if it only reads, and otherwise after cleanupGrace.
func (s *Server) withHelper(ctx context.Context, file *pb.FileRef, op string, do func(helper io.ReadWriter) error) error {
	delay := cleanupGrace
	switch op {
	case wire.FileStat, wire.FileReadLink, wire.FileList, wire.FileRead, wire.FileStatFS, wire.FileUser, wire.FileWatch:
		delay = 0
	}
	user := string(file.GetUser())
	as := s.helpers.namespaces().FileContext(user, file.GetPrivileged())
	helper, err := s.helpers.get(ctx, as)
	if err != nil {
		return helperError(ctx, err)
	}
	stopKilling := context.AfterFunc(ctx, func() { time.AfterFunc(delay, func() { helper.Close() }) })
	err = do(helper)
	failure, refused := errors.AsType[*wire.Failure](err)
	// A helper can be reused unless it was killed or broke the protocol. It also exits after a failed
	// write.
	if stopKilling() && (err == nil || refused && op != wire.FileWrite) {
		s.helpers.put(as, helper)
	} else {
		helper.Close()
	}
	switch _, explained := errkind.Of(err); {
	case err == nil || explained:
		return err
	case refused && failure.Step == wire.StepLimit:
		return errkind.Exhausted.Errorf("%v", failure)
	case refused && failure.Errno != 0:
		return errnoError(unix.Errno(failure.Errno))
	case refused:
		return errkind.Other.Errorf("%v", failure)
	}
	return errkind.Interrupted.Errorf("the process that served the operation was killed")
}

// errnoError returns the error for an operation that fails with an errno.
func errnoError(errno unix.Errno) error {
	return &errkind.Error{Message: errno.Error(), Errno: int32(errno)}
}

// helperError converts the error of a helper that could not start.
func helperError(ctx context.Context, err error) error {
	failure, reported := errors.AsType[*wire.Failure](err)
	switch {
	case ctx.Err() != nil || errors.Is(err, tenantns.ErrStopped) || errors.Is(err, tenantns.ErrInterrupted):
		return errkind.Interrupted.Errorf("%v", err)
	case reported && failure.Step == wire.StepUser:
		return &errkind.Error{Kind: errkind.Invalid, Message: strings.ToValidUTF8(err.Error(), "\uFFFD"), UnknownUser: true}
	}
	return errkind.Exhausted.Errorf("the guest could not start a process for the operation: %v", err)
}
