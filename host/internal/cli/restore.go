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
		Short:      "Put a snapshot's files in place of a session's",
		Long: `Restore ends a session's processes, and gives it the files and the image of the snapshot SNAP,
in one step. The files that it has now are lost, and so are its checkpoints. It keeps its ID,
settings, secrets, usage, logs and record of calls, so no ID runs again.`,
		Example:           "  waxvm snapshot create dev clean && waxvm exec dev -- rm -r /etc && waxvm restore dev clean",
		Args:              arguments("NAME", "SNAP"),
		ValidArgsFunction: positional(completeSessions, completeSnapshots),
		RunE: func(cmd *cobra.Command, args []string) error {
			return withSession(cmd, log, args[0], func(ctx context.Context, s *host.Session) error {
				return log.WithStatus("restoring "+args[0], func() error { return s.Restore(ctx, args[1]) })
			})
		},
	}
}
