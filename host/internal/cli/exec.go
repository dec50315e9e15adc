package cli

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
)

func execCommand(v *voice) *cobra.Command {
	var flags callFlags
	cmd := &cobra.Command{
		Use:        "exec NAME [flags] [--] COMMAND [ARG...]",
		SuggestFor: []string{"shell", "ssh"},
		Short:      "Run a command in a session",
		Long: `Exec runs one command in a session, waking it if need be. No shell is implied, and
nothing of the host's environment is passed on.

Ctrl-C kills a call without an ID. A call with an ID runs at most once: Ctrl-C (Ctrl-]
with -t) only detaches from it, and starting it again gives its output and its result.

` + exitStatusHelp,
		Example: `  waxvm exec dev -- git status
  waxvm exec dev -t -- bash
  waxvm exec dev --id build-7 --timeout 10m -- make -C /root/app
  waxvm exec dev --shell main -- 'cd /root/app && export DEBUG=1'
  waxvm exec dev --service web -- python3 -m http.server 8000
  id=$(waxvm exec dev -d -- sleep 60)`,
		DisableFlagsInUseLine: true,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) < 2 {
				return usageError(cmd, errors.New("give a session's NAME and a command, as in: waxvm exec dev -t -- bash"))
			}
			// Flags end at the first word that isn't one, so those after the name are yet to be read.
			if err := cmd.Flags().Parse(args[1:]); err != nil {
				return usageError(cmd, err)
			}
			return nil
		},
		ValidArgsFunction: inOrder(completeSessions),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("help") {
				return cmd.Help()
			}
			name, args := args[0], cmd.Flags().Args()
			if err := flags.prepare(cmd, args); err != nil {
				return err
			}
			return withGuest(cmd, v, name, func(_ context.Context, s *host.Session) error {
				return flags.run(cmd, v, s, args, name)
			})
		},
	}
	flags.register(cmd.Flags())
	return cmd
}

func attachCommand(v *voice) *cobra.Command {
	var streams streamFlags
	cmd := &cobra.Command{
		Use:   "attach NAME ID",
		Short: "Get the output and result of a call with an ID",
		Long: `Attach prints a call's output from the beginning, waits for it to end, and exits as exec
would have. The call may be running or long over, and a service's ID is its name.

Ctrl-C only detaches. If the call has a terminal and so has attach, what is typed goes
to the call, and Ctrl-] detaches.

` + exitStatusHelp,
		Example: `  waxvm attach dev build-7
  waxvm attach dev build-7 --json | jq .exit_code`,
		Args:              arguments("NAME", "ID"),
		ValidArgsFunction: inOrder(completeSessions, completeIDs),
		RunE: func(cmd *cobra.Command, args []string) error {
			return withGuest(cmd, v, args[0], func(ctx context.Context, s *host.Session) error {
				ctx, leave := context.WithCancelCause(ctx)
				defer leave(nil)
				a := attendance{streamFlags: streams, call: s.Attach(ctx, args[1]), session: args[0], ctx: ctx, leave: leave}
				return a.attend(cmd, v)
			})
		},
	}
	cmd.Flags().BoolVarP(&streams.stdin, "interactive", "i", false, "add stdin, and its end, to the input of a call that was started with -i")
	cmd.Flags().BoolVar(&streams.json, "json", false, "print the result and the output as one JSON object")
	return cmd
}

// wayBack tells someone who has detached from a call what they can do next.
func wayBack(session, id string) string {
	if strings.HasPrefix(id, "-") {
		session += " --"
	}
	return fmt.Sprintf("detached; get back with: waxvm attach %[1]s %[2]s\nor end the call with: waxvm kill %[1]s %[2]s", session, shellWord(id))
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// shellWord quotes text, if a shell would need that.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

func shellWords(args []string) string {
	words := make([]string, len(args))
	for i, arg := range args {
		words[i] = shellWord(arg)
	}
	return strings.Join(words, " ")
}
