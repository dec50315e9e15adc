package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

func forkCommand(log *stderrlog.Logger) *cobra.Command {
	var options host.SnapshotOptions
	return withCopyFlags(&cobra.Command{
		Use:        "fork NAME NEW...",
		SuggestFor: []string{"clone"},
		Short:      "Copy a session to one or more new sessions",
		Long: `Fork makes up to 64 new sessions, each a copy of the session NAME as it is now.
Each copy has its own disk and host name, and the same settings and secrets. The
original stays usable.`,
		Example: `  waxvm fork dev backup
  waxvm fork dev try-1 try-2 try-3 --with-memory`,
		Args:              arguments("NAME", "NEW..."),
		ValidArgsFunction: positional(completeSessions),
		RunE: func(cmd *cobra.Command, args []string) error {
			return withSession(cmd, log, args[0], func(ctx context.Context, s *host.Session) error {
				return log.WithStatus("copying "+args[0], func() error {
					_, err := s.Fork(ctx, options, args[1:]...)
					return err
				})
			})
		},
	}, &options)
}
