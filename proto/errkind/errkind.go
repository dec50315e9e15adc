// Package errkind classifies the errors that waxvm reports. An error keeps its kind when it is wrapped,
// and package rpc carries the kind across gRPC. This package does not import gRPC, so storage code can use it.
package errkind

import (
	"errors"
	"fmt"
	"strings"
)

// A Kind is a class of errors that callers can act on. Its values are those of ErrorKind in error.proto.
type Kind int32

// The kinds of error.
const (
	Other           Kind = iota // only the message explains the failure
	Invalid                     // the request is malformed or past a limit
	NotFound                    // there is no such session, call, snapshot or image
	Exists                      // the name is taken
	Permission                  // the caller may not do this
	IDConflict                  // the call's ID belongs to another command
	Interrupted                 // the boot that the request needs has ended, or the tenant cut the work short
	Exhausted                   // a resource ran out
	Damaged                     // stored state can't be read
	NewerFormat                 // a later release wrote the stored state
	Locked                      // another process has the directory or the disk
	Closed                      // the host has been closed
	NoCapacity                  // the host's limit on memory does not admit the session
	LowDisk                     // the host's disk is below its minimum of free space
	Draining                    // the host takes no new work
	Unauthenticated             // the caller has no key that works
	Unreachable                 // a node of the fleet, its volume or Kubernetes does not answer
)

// An Error is a failure that waxvm itself reports, as opposed to one of the transport.
type Error struct {
	Kind    Kind
	Message string // valid UTF-8
	Errno   int32  // Linux's error number, if the guest's kernel refused a file operation

	UnknownUser bool // a file operation named a user or group that the guest doesn't have
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an *Error of this kind.
func (k Kind) Errorf(format string, args ...any) error {
	return &Error{Kind: k, Message: strings.ToValidUTF8(fmt.Sprintf(format, args...), "\uFFFD")}
}

// Matches reports whether err is or wraps an *Error of this kind.
func (k Kind) Matches(err error) bool {
	kind, ok := Of(err)
	return ok && kind == k
}

// Of returns the kind of the *Error that err is or wraps. It returns false if there is none.
func Of(err error) (Kind, bool) {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Kind, true
	}
	return Other, false
}

// IsUnknownUser reports whether err is or wraps an *Error that has UnknownUser set.
func IsUnknownUser(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.UnknownUser
}

// Errno returns the Errno of the *Error that err is or wraps, or zero.
func Errno(err error) int32 {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Errno
	}
	return 0
}
