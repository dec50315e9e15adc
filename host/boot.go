package host

import (
	"context"
	"errors"
	"io"

	"github.com/waxvm/waxvm/host/internal/bootwait"
)

// WaitForBoot wakes the session. If its [Spec.Init] is systemd, WaitForBoot also waits until systemd has
// started all its units, even across a reboot. If a unit has failed or the init is not running,
// the error says so, and the session stays usable.
func (s *Session) WaitForBoot(ctx context.Context) error {
	root := s.As("root")
	return fail("boot", s.name, bootwait.Wait(ctx, bootwait.Guest{Files: root.files(), Run: root.runIgnoringStatus}))
}

// runIgnoringStatus runs a program. It returns nil if the program exits, with any status, or does not exist.
func (s *Session) runIgnoringStatus(ctx context.Context, stdout io.Writer, program string, args ...string) error {
	cmd := s.Command(ctx, program, args...)
	cmd.Dir = "/"
	cmd.Stdout = stdout
	err := cmd.Run()
	if r := cmd.Result; r != nil && (r.Outcome == Exited || r.StartFailure == ProgramNotFound) {
		return nil
	}
	if wrapped, ok := errors.AsType[*Error](err); ok {
		return wrapped.Err
	}
	return err
}
