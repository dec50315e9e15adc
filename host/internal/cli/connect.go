package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
	"github.com/waxvm/waxvm/host/internal/cli/textfile"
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

// addDirAndJail adds the flags whose values overrideEnvironment takes.
func addDirAndJail(cmd *cobra.Command, dir, jail *string) {
	cmd.Flags().StringVar(dir, "dir", "", "use the state directory `DIR` (default $WAXVM_DIR)")
	cmd.Flags().StringVar(jail, "jail", "", "set Firecracker's jail to `MODE`: required or off (default $WAXVM_JAIL)")
}

// overrideEnvironment sets WAXVM_DIR and WAXVM_JAIL from --dir and --jail. Those flags exist because some agents
// clear the environment of their MCP servers. A daemon that this process starts inherits the variables.
func overrideEnvironment(dir, jail string) error {
	if jail != "" && jail != "required" && jail != "off" {
		return errors.New("--jail is required or off")
	}
	if dir != "" && isRemote() {
		return errors.New("--dir is for sessions on this machine, but WAXVM_HOST or WAXVM_KEY is set; leave one of them out")
	}
	// An agent starts its servers without a shell, so nothing has expanded a tilde.
	return setEnvironment(map[string]string{"WAXVM_DIR": textfile.ExpandHome(dir), "WAXVM_JAIL": jail})
}

// setEnvironment sets each variable whose value is not empty.
func setEnvironment(variables map[string]string) (err error) {
	for name, value := range variables {
		if value != "" {
			err = errors.Join(err, os.Setenv(name, value))
		}
	}
	return err
}
