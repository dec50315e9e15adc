package cli

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/interrupt"
)

func TestExitStatus(t *testing.T) {
	ended := func(r host.Result) error { return &host.ExitError{Result: &r} }
	refused := func(why host.StartFailure) error {
		return &host.StartError{Result: &host.Result{Outcome: host.NotStarted, StartFailure: why, Reason: "the reason"}}
	}
	for _, c := range []struct {
		err    error
		status int
		says   string
	}{
		{nil, 0, ""},
		{ended(host.Result{Outcome: host.Exited, ExitCode: 125}), 125, ""},
		{ended(host.Result{Outcome: host.Signaled, Signal: syscall.SIGTERM}), 143, ""},
		{ended(host.Result{Outcome: host.TimedOut, Signal: syscall.SIGKILL}), 124, "--timeout"},
		{ended(host.Result{Outcome: host.OutOfMemory, Signal: syscall.SIGKILL}), 137, "--memory"},
		{ended(host.Result{Outcome: host.Interrupted, Reason: "the VM died"}), 125, "the VM died"},
		{refused(host.ProgramNotExecutable), 126, "the reason"},
		{refused(host.ProgramNotFound), 127, "the reason"},
		{refused(host.BadUser), 125, "the reason"},
		{refused(host.BadDirectory), 125, "the reason"},
		{refused(host.OutOfResources), 125, "the reason"},
		{interrupt.SignalError(syscall.SIGINT), 130, ""},
		{fmt.Errorf("write: %w", interrupt.SignalError(syscall.SIGPIPE)), 141, ""},
		{fmt.Errorf("write to the guest: %w", syscall.EPIPE), 125, "broken pipe"},
		{errors.New("no QEMU"), 125, "no QEMU"},
	} {
		status, why := exitStatus(c.err)
		if status != c.status || !strings.Contains(why, c.says) || (why == "") != (c.says == "") {
			t.Errorf("%v: got %d and %q, want %d and %q", c.err, status, why, c.status, c.says)
		}
	}
}
