package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

func execCommand(log *stderrlog.Logger) *cobra.Command {
	var flags callFlags
	cmd := &cobra.Command{
		Use:        "exec NAME [flags] [--] COMMAND [ARG...]",
		SuggestFor: []string{"shell"},
		Short:      "Run a command in a session",
		Long: `Exec runs one command in a session, and wakes the session first if need be. The
command doesn't run through a shell, and gets none of your environment
variables. Ctrl-C kills it.

With --id, the command runs at most once, so it is safe to retry: a repeat
prints the output and result of the first run. Ctrl-C (or Ctrl-] with -t) then
only detaches, and the command keeps running.

` + exitStatusHelp,
		Example: `  waxvm exec dev -- git status
  waxvm exec dev -t -- bash
  waxvm exec dev --id build-7 --timeout 10m -- make -C /root/app
  waxvm exec dev --shell main -- 'cd /root/app && export DEBUG=1'
  waxvm exec dev --service web --restart --port 8000 -- python3 -m http.server 8000
  id=$(waxvm exec dev -d -- sleep 60)`,
		DisableFlagsInUseLine: true,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) < 2 {
				return usageError(cmd, errors.New("give a session's NAME and a command, as in: waxvm exec dev -t -- bash"))
			}
			// Parsing stopped at the session's name, so the flags that follow the name are parsed here.
			if err := cmd.Flags().Parse(args[1:]); err != nil {
				return usageError(cmd, err)
			}
			return nil
		},
		ValidArgsFunction: positional(completeSessions),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("help") {
				return cmd.Help()
			}
			name, args := args[0], cmd.Flags().Args()
			if len(args) == 0 {
				return usageError(cmd, errors.New("no command given"))
			}
			if err := flags.prepare(cmd); err != nil {
				return err
			}
			return withAwakeSession(cmd, log, name, func(_ context.Context, s *host.Session) error {
				return flags.run(cmd, log, s, args, name)
			})
		},
	}
	flags.register(cmd.Flags())
	return cmd
}
