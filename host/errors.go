package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/waxvm/waxvm/host/internal/printable"
	"github.com/waxvm/waxvm/proto/errkind"
)

// Kinds of error, for [errors.Is]. So are [fs.ErrInvalid], [fs.ErrExist], [fs.ErrNotExist]
// and [fs.ErrPermission].
var (
	ErrIDConflict  = errors.New("the ID belongs to another command")
	ErrInterrupted = errors.New("interrupted")
	ErrOutputLost  = errors.New("some of its output is no longer kept")
	ErrExhausted   = errors.New("a resource ran out")
	ErrDamaged     = errors.New("stored state is damaged")
	ErrNewerFormat = errors.New("stored state is from a newer waxvm")
	ErrLocked      = errors.New("in use by another process")
	ErrClosed      = errors.New("the host is closed")
	ErrNoCapacity  = errors.New("the host has no room for another VM")
	ErrLowDisk     = errors.New("the host's disk is too full")
	ErrDraining    = errors.New("the host is draining")
)

var kinds = map[errkind.Kind]error{
	errkind.Invalid:     fs.ErrInvalid,
	errkind.NotFound:    fs.ErrNotExist,
	errkind.Exists:      fs.ErrExist,
	errkind.Permission:  fs.ErrPermission,
	errkind.IDConflict:  ErrIDConflict,
	errkind.Interrupted: ErrInterrupted,
	errkind.Exhausted:   ErrExhausted,
	errkind.Damaged:     ErrDamaged,
	errkind.NewerFormat: ErrNewerFormat,
	errkind.Locked:      ErrLocked,
	errkind.Closed:      ErrClosed,
	errkind.NoCapacity:  ErrNoCapacity,
	errkind.LowDisk:     ErrLowDisk,
	errkind.Draining:    ErrDraining,
}

// An Error is a failure of waxvm's own, as opposed to one of the command that it was asked to run.
type Error struct {
	Op      string
	Session string // empty if the operation is the host's
	Err     error
}

func (e *Error) Error() string {
	if e.Session == "" {
		return e.Op + ": " + e.Err.Error()
	}
	return fmt.Sprintf("%s %.80s: %v", e.Op, printable.Line(e.Session), e.Err)
}

func (e *Error) Unwrap() error { return e.Err }

// fail returns an *Error for err, or nil.
func fail(op, session string, err error) error {
	if err == nil {
		return nil
	}
	return &Error{Op: op, Session: session, Err: fromRPC(err)}
}

// fromRPC rebuilds an error that has crossed gRPC, or could have. Its message may be a guest's.
func fromRPC(err error) error {
	kind, hasKind := errkind.Of(err)
	received, isStatus := status.FromError(err)
	if err == nil || !hasKind && !isStatus {
		return err
	}
	return &remoteError{kinds[kind], fmt.Sprintf("%.4096s", printable.Lines(received.Message()))}
}

type remoteError struct {
	kind    error
	message string
}

func (e *remoteError) Error() string { return e.message }
func (e *remoteError) Unwrap() error { return e.kind }

// orCanceled returns the context's own error in place of gRPC's account of it.
func orCanceled(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil && !errkind.NoCapacity.Matches(err) {
		return ctx.Err()
	}
	// The other end can notice the deadline just before this one does.
	if _, ok := ctx.Deadline(); ok && status.Code(err) == codes.DeadlineExceeded {
		return context.DeadlineExceeded
	}
	return err
}
