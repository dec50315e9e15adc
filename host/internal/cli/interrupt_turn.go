package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/flagtype"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

func interruptCommand(log *stderrlog.Logger) *cobra.Command {
	var grace flagtype.Duration
	cmd := &cobra.Command{
		Use:        "interrupt NAME ID",
		SuggestFor: []string{"cancel"},
		Short:      "Stop the agent's work on a message from send",
		Long: `Interrupt stops a turn, which is the work of a session's harness on one message
from send. It sends the harness SIGINT, and returns once the turn has ended. If
that takes longer than --grace, the harness is killed and restarted.

Either way, the processes that earlier turns left running live on, which they
don't after 'waxvm kill'. A message that is still queued is withdrawn.`,
		Example: `  waxvm interrupt box message-7
  waxvm interrupt box message-7 --grace 1m`,
		Args:              arguments("NAME", "ID"),
		ValidArgsFunction: positional(completeSessions, completeIDs),
		RunE: func(cmd *cobra.Command, args []string) error {
			if grace == flagtype.Never {
				return usageError(cmd, errors.New("--grace needs a duration, such as 1m"))
			}
			return withAwakeSession(cmd, log, args[0], func(ctx context.Context, s *host.Session) error {
				return s.Interrupt(ctx, args[1], time.Duration(grace))
			})
		},
	}
	cmd.Flags().Var(&grace, "grace", "kill the harness if the turn still runs after `DURATION` (default 10s)")
	return cmd
}
