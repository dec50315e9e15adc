package cli

import (
	"errors"
	"syscall"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/interrupt"
)

// These are the exit statuses that do not come from the guest's command. They follow timeout(1) and the shell.
const (
	statusTimedOut      = 124
	statusFailed        = 125
	statusNotExecutable = 126
	statusNotFound      = 127
	statusSignaled      = 128 // plus the signal's number
)

// exitStatus returns waxvm's exit status for err, and a message if the status needs explaining.
func exitStatus(err error) (status int, message string) {
	if signal, ok := errors.AsType[interrupt.SignalError](err); ok {
		return statusSignaled + int(signal), ""
	}
	if exit, ok := errors.AsType[*host.ExitError](err); ok && !errors.Is(err, host.ErrOutputLost) {
		return resultStatus(exit.Result)
	}
	if start, ok := errors.AsType[*host.StartError](err); ok {
		return resultStatus(start.Result)
	}
	if err != nil {
		return statusFailed, err.Error()
	}
	return 0, ""
}

func resultStatus(r *host.Result) (status int, message string) {
	switch {
	case r.Outcome == host.Exited:
		return r.ExitCode, ""
	case r.Outcome == host.Signaled:
		return statusSignaled + int(r.Signal), ""
	case r.Outcome == host.TimedOut:
		return statusTimedOut, "timed out; allow more time with --timeout"
	case r.Outcome == host.OutOfMemory:
		return statusSignaled + int(syscall.SIGKILL), r.String() + "; give it more with --memory"
	case r.StartFailure == host.ProgramNotExecutable:
		return statusNotExecutable, r.String()
	case r.StartFailure == host.ProgramNotFound:
		return statusNotFound, r.String()
	default:
		return statusFailed, r.String()
	}
}

const exitStatusHelp = `The exit status is the command's, or:
  124    it timed out
  125    waxvm itself failed, the VM stopped, or some output is no longer kept
  126    it is not executable
  127    it was not found
  128+N  signal N ended it, or ended waxvm`

// withoutSession removes the operation and the session's name from an error, for when the user did not name them.
func withoutSession(err error) error {
	if failure, ok := errors.AsType[*host.Error](err); ok {
		return failure.Err
	}
	return err
}
