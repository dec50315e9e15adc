//go:build linux

package instance

import (
	"errors"
	"syscall"

	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/errkind"
)

// A VMMError is the VMM's own failure to start, as opposed to a failure to prepare for it.
type VMMError struct{ Err error }

func (e VMMError) Error() string { return e.Err.Error() }
func (e VMMError) Unwrap() error { return e.Err }

// BlamesMemory reports whether a launch from saved memory failed for a reason that a cold boot avoids.
// Either the VMM refused the memory, or an image that only the saved boot uses is damaged.
func BlamesMemory(err error) bool {
	_, vmmFailed := errors.AsType[VMMError](err)
	hostIsShort := vmm.IsShortage(err) || errors.Is(err, syscall.ENOSPC)
	return vmmFailed && !hostIsShort || errkind.Damaged.Matches(err)
}
