package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/daemon"
)

// withHost calls use with the daemon's host, and starts the daemon if need be.
func withHost(cmd *cobra.Command, v *voice, use func(context.Context, *host.Host) error) error {
	ctx, cancel := context.WithCancel(context.WithoutCancel(cmd.Context()))
	defer cancel()
	// A signal ends the wait for a daemon, but once there is one, the command needs it to clean up.
	stop := context.AfterFunc(cmd.Context(), cancel)
	h, err := daemon.Connect(ctx, v.logger())
	if stop(); err != nil {
		return err
	}
	defer h.Close()
	return use(cmd.Context(), h)
}

// withSession calls use with a session, which it does not wake.
func withSession(cmd *cobra.Command, v *voice, name string, use func(context.Context, *host.Session) error) error {
	return withHost(cmd, v, func(ctx context.Context, h *host.Host) error {
		s, err := h.Session(ctx, name)
		if err != nil {
			return err
		}
		return use(ctx, s)
	})
}

// withGuest calls use with a session that is awake.
func withGuest(cmd *cobra.Command, v *voice, name string, use func(context.Context, *host.Session) error) error {
	return withSession(cmd, v, name, func(ctx context.Context, s *host.Session) error {
		if err := v.waiting("waking "+name, func() error { return wake(ctx, v, s) }); err != nil {
			return err
		}
		return use(ctx, s)
	})
}

// wake also says so if the guest is emulated, had crashed or has lost its saved memory, since nobody reads what the daemon says.
func wake(ctx context.Context, v *voice, s *host.Session) error {
	before, err := s.Info(ctx)
	if err != nil {
		return err
	}
	if err := s.Wake(ctx); err != nil || before.VM != nil {
		return cmp.Or(err, checkJail(before))
	}
	after, err := s.Info(ctx)
	if after.VM == nil {
		return err
	}
	if after.VM.Accel == "tcg" && os.Getenv("WAXVM_ACCEL") != "tcg" {
		v.warn("guests are emulated, which is slow: 'waxvm doctor' says why")
	}
	if after.Crash != "" {
		v.warn(s.Name() + " had crashed, and was booted from its disk: " + withoutConsole(after.Crash))
	}
	if after.VM.ColdReason != "" {
		v.warn(s.Name() + " was booted from its disk, without its saved memory: " + after.VM.ColdReason)
	}
	return checkJail(after)
}

// checkJail holds a daemon that was started with another environment to this one's demand for a jail.
func checkJail(info host.Info) error {
	if info.VM != nil && !info.VM.Jailed && jailRequired() {
		return fmt.Errorf("WAXVM_JAIL is required, but the daemon runs %s without a jail; put it to sleep, and restart the daemon with that setting", info.Name)
	}
	return nil
}

func jailRequired() bool { return os.Getenv("WAXVM_JAIL") == "required" }

// withoutConsole leaves out the console's lines that may follow a reason, which 'waxvm logs' has.
func withoutConsole(reason string) string {
	reason, _, _ = strings.Cut(reason, "; the console's last lines:")
	return reason
}
