package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

func restoreCommand(log *stderrlog.Logger) *cobra.Command {
	return &cobra.Command{
		Use:        "restore NAME SNAP",
		SuggestFor: []string{"rollback", "reset"},
		Short:      "Take a session back to a snapshot's files",
		Long: `Restore gives a session the files and the image of the snapshot SNAP, in one
step, and ends its processes. The files that the session has now are lost, and
undo can't bring them back.

The session keeps its settings, secrets, usage and logs. It also keeps its
record of calls, so no call with an ID runs again.`,
		Example: `  waxvm snapshot create dev clean
  waxvm exec dev -- rm -r /etc
  waxvm restore dev clean`,
		Args:              arguments("NAME", "SNAP"),
		ValidArgsFunction: positional(completeSessions, completeSnapshots),
		RunE: func(cmd *cobra.Command, args []string) error {
			return withSession(cmd, log, args[0], func(ctx context.Context, s *host.Session) error {
				return log.WithStatus("restoring "+args[0], func() error { return s.Restore(ctx, args[1]) })
			})
		},
	}
}
