package cli

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
	"github.com/waxvm/waxvm/host/internal/daemon"
	"github.com/waxvm/waxvm/proto/protocol"
)

// isRemote reports whether commands go to a host on the network. A key without a host counts too, and so
// gives an error: a variable that a script has failed to set must not send its work to this machine.
func isRemote() bool { return os.Getenv("WAXVM_HOST") != "" || os.Getenv("WAXVM_KEY") != "" }

// usesStateDir reports whether commands act in the default project of a single host on this machine.
// Only then can they work on the state directory themselves, without a daemon.
func usesStateDir() bool {
	project := os.Getenv("WAXVM_PROJECT")
	return !isRemote() && (project == "" || project == protocol.DefaultProject) && !daemon.IsNode()
}

// withHost calls use with the host that $WAXVM_HOST names, or else with the daemon's, which it starts if need be.
func withHost(cmd *cobra.Command, log *stderrlog.Logger, use func(context.Context, *host.Host) error) error {
	ctx, cancel := context.WithCancel(context.WithoutCancel(cmd.Context()))
	defer cancel()
	// A signal cancels the wait for a daemon. Once connected, the command keeps its daemon
	// after a signal too, because it needs the daemon to clean up.
	stop := context.AfterFunc(cmd.Context(), cancel)
	h, closeHost, err := connect(ctx, func(ctx context.Context) (*host.Host, error) { return daemon.Connect(ctx, log.Slog()) })
	stop()
	if err != nil {
		return err
	}
	defer closeHost()
	return use(cmd.Context(), h)
}

// connect returns the host and the project that the environment names. It calls local only if that host is not remote.
func connect(ctx context.Context, local func(context.Context) (*host.Host, error)) (_ *host.Host, closeHost func(), err error) {
	var h *host.Host
	if isRemote() {
		h, err = host.ConnectRemote(ctx, host.Remote{})
	} else {
		h, err = local(ctx)
	}
	if err != nil {
		return nil, nil, err
	}
	closeHost = func() { h.Close() }
	project := os.Getenv("WAXVM_PROJECT")
	if project == "" {
		return h, closeHost, nil
	}
	in, err := h.InProject(ctx, project)
	if err != nil {
		closeHost()
		return nil, nil, fmt.Errorf("WAXVM_PROJECT: %w", withoutSession(err))
	}
	return in, closeHost, nil
}

// fromHost returns what get finds on the host.
func fromHost[T any](cmd *cobra.Command, log *stderrlog.Logger, get func(*host.Host, context.Context) (T, error)) (found T, err error) {
	err = withHost(cmd, log, func(ctx context.Context, h *host.Host) error {
		found, err = get(h, ctx)
		return err
	})
	return found, err
}

// withImages calls use with the project's images. It connects to the host only if it must.
func withImages(cmd *cobra.Command, log *stderrlog.Logger, use func(context.Context, *host.Images) error) error {
	if !usesStateDir() {
		return withHost(cmd, log, func(ctx context.Context, h *host.Host) error { return use(ctx, h.Images()) })
	}
	store, err := host.OpenImages("")
	if err != nil {
		return err
	}
	return use(cmd.Context(), store)
}

// withSession calls use with a session, which it does not wake.
func withSession(cmd *cobra.Command, log *stderrlog.Logger, name string, use func(context.Context, *host.Session) error) error {
	return withHost(cmd, log, func(ctx context.Context, h *host.Host) error {
		s, err := h.Session(ctx, name)
		if err != nil {
			return err
		}
		return use(ctx, s)
	})
}

// withAwakeSession wakes a session, and calls use with it.
func withAwakeSession(cmd *cobra.Command, log *stderrlog.Logger, name string, use func(context.Context, *host.Session) error) error {
	return withSession(cmd, log, name, func(ctx context.Context, s *host.Session) error {
		if err := log.WithStatus("waking "+name, func() error { return wake(ctx, log, s) }); err != nil {
			return err
		}
		return use(ctx, s)
	})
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
