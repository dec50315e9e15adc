package cli

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

func sendCommand(log *stderrlog.Logger) *cobra.Command {
	var id string
	cmd := &cobra.Command{
		Use:   "send NAME [--id ID] TEXT",
		Short: "Send a message to the agent that runs in a session",
		Long: `Send gives a message to a session's harness, and prints the harness's output
until it has handled the message. The harness is the agent program that you
named with --harness, in create or update.

The handling of one message is a turn. A turn is a call with an ID, so Ctrl-C
only detaches. To add to a running turn, use 'waxvm attach -i'. To stop it, use
'waxvm interrupt'.

The exit status is 0 if the harness says that it is done, and 1 if it says that
the turn failed. If the harness exits instead, or the turn is interrupted, the
status is as for exec.`,
		Example: `  waxvm send box 'Run the tests, and fix what fails.'
  waxvm send box --id message-7 -- "$text"`,
		DisableFlagsInUseLine: true,
		Args:                  arguments("NAME", "TEXT"),
		ValidArgsFunction:     positional(completeSessions),
		RunE: func(cmd *cobra.Command, args []string) error {
			return withAwakeSession(cmd, log, args[0], func(_ context.Context, s *host.Session) error {
				return printTurn(cmd, log, s, cmp.Or(id, newID()), args[1])
			})
		},
	}
	cmd.Flags().StringVar(&id, "id", "", "deliver the message at most once under `ID`; sending it again prints the same turn (default a random ID)")
	return cmd
}

func printTurn(cmd *cobra.Command, log *stderrlog.Logger, s *host.Session, id, text string) error {
	for event, err := range s.Send(cmd.Context(), id, text) {
		switch {
		case event.Result != nil:
			warnOfCheckpoints(log, event.Result)
			warnOfDeniedEgress(log, s.Name(), event.Result)
		case err != nil && cmd.Context().Err() != nil:
			log.Warnf("%s", detachHint(s.Name(), id, "stop the turn with: waxvm interrupt"))
		case err != nil: // returned below
		case event.Stderr:
			_, err = cmd.ErrOrStderr().Write(event.Data)
		default:
			_, err = cmd.OutOrStdout().Write(event.Data)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
