// Package hosterr defines the sentinel errors of package host, and converts the errors of RPCs to them.
package hosterr

import (
	"errors"
	"fmt"
	"io/fs"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/waxvm/waxvm/host/internal/printable"
	"github.com/waxvm/waxvm/proto/errkind"
)

// Package host exports and documents these errors under the same names.
var (
	ErrIDConflict  = errors.New("the ID belongs to another command")
	ErrInterrupted = errors.New("interrupted")
	ErrOutputLost  = errors.New("some of its output is no longer kept")
	ErrExhausted   = errors.New("a resource ran out")
	ErrDamaged     = errors.New("stored state is damaged")
	ErrNewerFormat = errors.New("stored state is from a newer waxvm")
	ErrLocked      = errors.New("in use by another process")
	ErrClosed      = errors.New("the host is closed")
	ErrNoCapacity  = errors.New("the host has no capacity for another VM")
	ErrLowDisk     = errors.New("the host's disk is too full")
	ErrDraining    = errors.New("the host is draining")
	ErrUnknownUser = errors.New("unknown user")

	ErrUnauthenticated = errors.New("the host does not accept the key")
	ErrUnreachable     = errors.New("the host can't be reached")
)

var sentinels = map[errkind.Kind]error{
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

	errkind.Unauthenticated: ErrUnauthenticated,
	errkind.Unreachable:     ErrUnreachable,
}

// FromRPC converts a gRPC status or an [errkind.Error] to an error that wraps the sentinel of its kind.
// The message may come from a guest, so it is shortened and made printable. Other errors are returned unchanged.
func FromRPC(err error) error {
	kind, hasKind := errkind.Of(err)
	received, isStatus := status.FromError(err)
	if err == nil || !hasKind && !isStatus {
		return err
	}
	message := fmt.Sprintf("%.4096s", printable.Lines(received.Message()))
	if !hasKind && received.Code() == codes.ResourceExhausted { // gRPC's own refusal of a message's size
		return &remoteError{fs.ErrInvalid, "a message is too large; put large data in a file, or send it as input: " + message}
	}
	if errkind.IsUnknownUser(err) {
		return &remoteError{errors.Join(ErrUnknownUser, sentinels[kind]), message}
	}
	return &remoteError{sentinels[kind], message}
}

// OlderGuest returns the error for a guest whose init lacks a feature. The text says what the guest can't do, and the cure.
func OlderGuest(text string) error {
	return errkind.Invalid.Errorf("the session's VM was booted by an older waxvm, and can't %s", text)
}

type remoteError struct {
	sentinel error
	message  string
}

func (e *remoteError) Error() string { return e.message }
func (e *remoteError) Unwrap() error { return e.sentinel }
