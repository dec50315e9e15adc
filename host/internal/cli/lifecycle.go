package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

func sleepCommand(log *stderrlog.Logger) *cobra.Command {
	return forEachSession(log, "stopping", &cobra.Command{
		Use:        "sleep NAME...",
		SuggestFor: []string{"stop", "shutdown"},
		Short:      "Stop a session's VM, and keep its disk",
		Long: `Sleep shuts a session's VM down, and keeps its files. Its processes get SIGTERM
and then SIGKILL, so running calls are interrupted. Sleep returns once the disk
is flushed and the VM is gone. Any use wakes the session again.`,
		Example: "  waxvm sleep dev",
	}, func(ctx context.Context, s *host.Session) error { return s.Sleep(ctx) })
}

func pauseCommand(log *stderrlog.Logger) *cobra.Command {
	return forEachSession(log, "pausing", &cobra.Command{
		Use:        "pause NAME...",
		SuggestFor: []string{"suspend"},
		Short:      "Stop a session's VM, and keep its disk and its processes",
		Long: `Pause saves a session's memory to disk, and stops its VM. At the session's next
use, its processes carry on, but their network connections are broken. An exec
or attach that is reading a call waits until then. A session that is asleep
stays asleep.`,
		Example: "  waxvm pause dev",
	}, func(ctx context.Context, s *host.Session) error { return s.Pause(ctx) })
}

func wakeCommand(log *stderrlog.Logger) *cobra.Command {
	var wait bool
	cmd := forEachSession(log, "waking", &cobra.Command{
		Use:        "wake NAME...",
		SuggestFor: []string{"start", "resume", "boot"},
		Short:      "Start a session's VM now, so that its next use needn't wait",
		Example:    "  waxvm wake dev\n  waxvm wake box --wait",
	}, func(ctx context.Context, s *host.Session) error {
		if err := wake(ctx, log, s); err != nil || !wait {
			return err
		}
		return s.WaitForBoot(ctx)
	})
	cmd.Flags().BoolVar(&wait, "wait", false, "if the session runs systemd, also wait for its units to start, and fail if any has failed")
	return cmd
}

func rmCommand(log *stderrlog.Logger) *cobra.Command {
	return forEachName(log, "removing", &cobra.Command{
		Use:        "rm NAME...",
		SuggestFor: []string{"delete", "remove", "destroy"},
		Short:      "Delete a session and its disk",
		Long: `Rm kills a session's VM and deletes its files, without asking. It also works on
a damaged session. The session's snapshots are kept, and rm lists them.`,
		Example: `  waxvm rm dev
  waxvm ls --label team=search --json | jq -r '.[].name' | xargs -r waxvm rm`,
		Args:              arguments("NAME..."),
		ValidArgsFunction: completeSessions,
	}, func(ctx context.Context, h *host.Host, name string) error {
		if err := h.Remove(ctx, name); err != nil {
			return err
		}
		snapshots, err := h.Snapshots(ctx)
		for _, snapshot := range snapshots {
			if snapshot.Session == name {
				log.Warnf("the snapshot %s still has a copy of %s; 'waxvm snapshot rm %[1]s' deletes it", snapshot.Name, name)
			}
		}
		return err
	})
}

// forEachName makes cmd call do for each of its arguments. A failure does not stop the rest.
// The status line shows doing, followed by the name.
func forEachName(log *stderrlog.Logger, doing string, cmd *cobra.Command, do func(context.Context, *host.Host, string) error) *cobra.Command {
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		return withHost(cmd, log, func(ctx context.Context, h *host.Host) (all error) {
			for _, name := range names {
				all = errors.Join(all, log.WithStatus(doing+" "+name, func() error { return do(ctx, h, name) }))
			}
			return all
		})
	}
	return cmd
}

// forEachSession is forEachName for a command that opens each session, and so fails on a damaged one.
func forEachSession(log *stderrlog.Logger, doing string, cmd *cobra.Command, do func(context.Context, *host.Session) error) *cobra.Command {
	cmd.Args = arguments("NAME...")
	cmd.ValidArgsFunction = completeSessions
	return forEachName(log, doing, cmd, func(ctx context.Context, h *host.Host, name string) error {
		s, err := h.Session(ctx, name)
		if err != nil {
			return err
		}
		return do(ctx, s)
	})
}
