package cli

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

// withAwakeSession wakes a session, and calls use with it.
func withAwakeSession(cmd *cobra.Command, log *stderrlog.Logger, name string, use func(context.Context, *host.Session) error) error {
	return withSession(cmd, log, name, func(ctx context.Context, s *host.Session) error {
		if err := wakeWithStatus(ctx, log, s); err != nil {
			return err
		}
		return use(ctx, s)
	})
}

func wakeWithStatus(ctx context.Context, log *stderrlog.Logger, s *host.Session) error {
	return log.WithStatus("waking "+s.Name(), func() error { return wake(ctx, log, s) })
}

// wake wakes a session. If that started a VM, wake warns the user if the guest is emulated, had crashed,
// or lost its saved memory. The daemon logs those too, but the user does not see its log.
func wake(ctx context.Context, log *stderrlog.Logger, s *host.Session) error {
	before, err := s.Info(ctx)
	if err != nil {
		return err
	}
	if err := s.Wake(ctx); err != nil {
		return err
	}
	if before.VM != nil {
		return checkJail(before)
	}
	after, err := s.Info(ctx)
	if after.VM == nil {
		return err
	}
	if after.VM.Accel == "tcg" && os.Getenv("WAXVM_ACCEL") != "tcg" {
		log.Warnf("guests are emulated, which is slow: 'waxvm doctor' on their host says why")
	}
	if after.Crash != "" {
		log.Warnf("%s had crashed, and was booted from its disk: %s", s.Name(), withoutConsole(after.Crash))
	}
	if after.VM.ColdReason != "" {
		log.Warnf("%s was booted from its disk, without its saved memory: %s", s.Name(), after.VM.ColdReason)
	}
	return checkJail(after)
}

// checkJail returns an error if this process requires a jail and the session's VM has none.
// That can happen when the daemon was started with a different WAXVM_JAIL.
func checkJail(info host.Info) error {
	if info.VM != nil && !info.VM.Jailed && jailRequired() {
		return fmt.Errorf("WAXVM_JAIL is required, but the daemon runs %s without a jail; put it to sleep, and restart the daemon with that setting", info.Name)
	}
	return nil
}

func jailRequired() bool { return os.Getenv("WAXVM_JAIL") == "required" }

// withoutConsole removes the console's last lines from the reason for a crash. 'waxvm logs' shows them.
func withoutConsole(reason string) string {
	reason, _, _ = strings.Cut(reason, "; the console's last lines:")
	return reason
}
