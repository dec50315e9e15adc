package cli

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/report"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

func callsCommand(log *stderrlog.Logger) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "calls NAME",
		Short: "List a session's services, and its calls that have an ID",
		Long: `Calls lists what has run in a session, oldest first: each call that has an ID,
and each run of a service. A call has an ID if it was started with --id or -d,
or by send or mcp. The list is on the session's disk, so calls wakes the
session.

In a session with --checkpoints, the column FILES says which calls changed
files, and which were undone.`,
		Example: `  waxvm calls dev
  waxvm calls dev --json | jq -r '.[] | select(.result == null) | .id'`,
		Args:              arguments("NAME"),
		ValidArgsFunction: positional(completeSessions),
	}
	return callListing.bind(cmd, func(args []string) (all []host.Call, err error) {
		err = withAwakeSession(cmd, log, args[0], func(ctx context.Context, s *host.Session) error {
			all, err = collectCalls(s.Calls(ctx))
			return err
		})
		return all, err
	})
}

func collectCalls(calls iter.Seq2[host.Call, error]) ([]host.Call, error) {
	return collect(calls, callSize, errors.New("the list is over its limit of a million calls or 256 MiB; read it from Go, with Session.Calls"))
}

func callSize(call host.Call) int {
	const overheadPerArg = 16
	bytes := len(call.ID) + len(call.Dir) + len(call.Undoes)
	for _, arg := range slices.Concat(call.Args, call.Env) {
		bytes += overheadPerArg + len(arg)
	}
	if call.Result != nil {
		bytes += len(call.Result.Reason) + len(call.Result.ShellWarning) + len(call.Result.CheckpointWarning)
	}
	return bytes
}

var callListing = listing[host.Call, report.Call]{
	headers:  []string{"ID", "KIND", "STARTED", "RESULT", "FILES", "COMMAND"},
	optional: "FILES",
	row: func(call host.Call) []string {
		result, command := "running", shellJoin(call.Args)
		if call.Result != nil {
			result = fmt.Sprintf("%.40s", call.Result)
		}
		if call.Undoes != "" {
			command = "undo " + shellQuote(call.Undoes)
		}
		return []string{call.ID, report.CallKind(call), formatTime(call.Started), result, describeFiles(call), fmt.Sprintf("%.300s", command)}
	},
	report: report.NewCall,
}

// describeFiles says what a call did to the session's files, as far as checkpoints tell.
func describeFiles(call host.Call) string {
	var words []string
	if r := call.Result; r != nil {
		add := func(word string, applies bool) {
			if applies {
				words = append(words, word)
			}
		}
		add("changed", r.ChangedFiles)
		add("overlapped", r.Overlapped)
		add("undone", r.Undone)
		add("dropped", r.ChangedFiles && !call.HasCheckpoint)
	}
	return strings.Join(words, ",")
}
