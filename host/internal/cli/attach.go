package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

func attachCommand(log *stderrlog.Logger) *cobra.Command {
	var streams streamFlags
	cmd := &cobra.Command{
		Use:   "attach NAME ID",
		Short: "Print the output of a call with an ID, and wait for its end",
		Long: `Attach prints a call's output from the beginning, waits for the call to end, and
exits as exec would have. The call may be running, or may have ended.
'waxvm calls' lists the IDs, and a service's ID is its name.

Ctrl-C only detaches. If the call was started with -t and attach runs in a
terminal, what you type goes to the call, and Ctrl-] detaches.

` + exitStatusHelp,
		Example: `  waxvm attach dev build-7
  waxvm attach dev build-7 --json | jq .exit_code
  echo 'Leave the docs alone.' | waxvm attach -i box message-7`,
		Args:              arguments("NAME", "ID"),
		ValidArgsFunction: positional(completeSessions, completeIDs),
		RunE: func(cmd *cobra.Command, args []string) error {
			return withAwakeSession(cmd, log, args[0], func(ctx context.Context, s *host.Session) error {
				ctx, cancel := context.WithCancelCause(ctx)
				defer cancel(nil)
				call := foregroundCall{streamFlags: streams, call: s.Attach(ctx, args[1]), session: args[0], ctx: ctx, cancel: cancel}
				return call.run(cmd, log)
			})
		},
	}
	cmd.Flags().BoolVarP(&streams.stdin, "interactive", "i", false, "pass stdin to a call that was started with -i, and then end its input; for a turn from send, give the agent each line")
	cmd.Flags().BoolVar(&streams.json, "json", false, "print the result and the output as one JSON object")
	return cmd
}
