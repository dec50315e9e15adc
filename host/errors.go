package host

import (
	"fmt"

	"github.com/waxvm/waxvm/host/internal/hosterr"
	"github.com/waxvm/waxvm/host/internal/printable"
)

// Kinds of error, to be tested with [errors.Is]. Errors can also match [io/fs.ErrInvalid], [io/fs.ErrExist],
// [io/fs.ErrNotExist] and [io/fs.ErrPermission].
var (
	ErrIDConflict  = hosterr.ErrIDConflict  // the call's ID belongs to another command
	ErrInterrupted = hosterr.ErrInterrupted // the work was cut short, as when its VM ends
	ErrOutputLost  = hosterr.ErrOutputLost  // some of a call's output is no longer kept
	ErrExhausted   = hosterr.ErrExhausted   // a resource ran out, or a limit was reached
	ErrDamaged     = hosterr.ErrDamaged     // stored state can't be read
	ErrNewerFormat = hosterr.ErrNewerFormat // a newer waxvm wrote the stored state
	ErrLocked      = hosterr.ErrLocked      // a directory, a disk or a call's input is in use
	ErrClosed      = hosterr.ErrClosed      // the host has been closed
	ErrNoCapacity  = hosterr.ErrNoCapacity  // the host has no capacity for another VM
	ErrLowDisk     = hosterr.ErrLowDisk     // the host's disk is too full
	ErrDraining    = hosterr.ErrDraining    // the host is draining, and takes no new work
	ErrUnknownUser = hosterr.ErrUnknownUser // a file operation's user or group is not in the guest; also [io/fs.ErrInvalid]

	ErrUnauthenticated = hosterr.ErrUnauthenticated // the key is missing, wrong, expired or removed
	ErrUnreachable     = hosterr.ErrUnreachable     // the host is down, or the link to it is, or a part of its fleet
)

// An Error is a failure of waxvm itself, as opposed to a failure of the command that it was asked to run.
type Error struct {
	Op      string
	Session string // empty for an operation on the whole host
	Err     error
}

func (e *Error) Error() string {
	if e.Session == "" {
		return e.Op + ": " + e.Err.Error()
	}
	return fmt.Sprintf("%s %.80s: %v", e.Op, printable.Line(e.Session), e.Err)
}

func (e *Error) Unwrap() error { return e.Err }

// fail wraps err in an *Error. It returns nil if err is nil.
func fail(op, session string, err error) error {
	if err == nil {
		return nil
	}
	return &Error{Op: op, Session: session, Err: hosterr.FromRPC(err)}
}
