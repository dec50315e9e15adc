package cli

import (
	"context"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/flagtype"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

func killCommand(log *stderrlog.Logger) *cobra.Command {
	var signal flagtype.Signal
	cmd := &cobra.Command{
		Use:   "kill NAME ID",
		Short: "Kill or signal a call with an ID, or stop a service",
		Long: `Kill kills every process that a call started, even if the call has ended, and
returns once they are gone. A service that is killed is not started again. With
a signal other than KILL, kill only signals the call's process group.

For a turn from send, the signal goes to the session's harness. KILL then also
ends all that the harness has left running, so prefer 'waxvm interrupt'.`,
		Example: `  waxvm kill dev build-7
  waxvm kill dev web --signal HUP`,
		Args:              arguments("NAME", "ID"),
		ValidArgsFunction: positional(completeSessions, completeIDs),
		RunE: func(cmd *cobra.Command, args []string) error {
			return withAwakeSession(cmd, log, args[0], func(ctx context.Context, s *host.Session) error {
				if signal == 0 {
					return s.Kill(ctx, args[1])
				}
				return s.Signal(ctx, args[1], syscall.Signal(signal))
			})
		},
	}
	cmd.Flags().VarP(&signal, "signal", "s", "send `SIGNAL`, by name or number (default KILL)")
	return cmd
}
