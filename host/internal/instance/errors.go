//go:build linux

package instance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/errkind"
)

// ErrExited is the error of a Handshake with a VM that has exited.
var ErrExited = errors.New("the VM exited while booting")

// ErrOldAssets is the error for a guest that has just booted, and is too old for what the host needs of it.
var ErrOldAssets = errkind.Invalid.Errorf("the assets are from an older waxvm; run `waxvm setup`")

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

// guestError keeps only the start of an RPC's message, since a guest may have written it.
func guestError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%.500s", status.Convert(err).Message())
}

// diskWorkError converts the error of an RPC in which a guest goes through a disk, for a copy or a move.
//
// A guest's refusal keeps its kind only if that is one of trusted. A guest that lacks the RPC gets unimplemented.
// Any other failure means that the VM was lost, and lost words it.
func diskWorkError(ctx context.Context, err, unimplemented error, lost func(cause error) error, trusted ...errkind.Kind) error {
	kind, refused := errkind.Of(err)
	switch code := status.Code(err); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case slices.Contains(trusted, kind):
		return kind.Errorf("%.1000v", err)
	case refused:
		return guestError(err)
	case code == codes.Unimplemented:
		return unimplemented
	case code == codes.FailedPrecondition:
		return ErrOldAssets
	}
	return lost(guestError(err))
}
