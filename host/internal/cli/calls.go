package cli

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
)

func callsCommand(v *voice) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "calls NAME",
		Short: "List a session's calls that have an ID, and its services",
		Long:  "Calls lists them oldest first, with each run of a service. It wakes the session, whose disk has the records.",
		Example: `  waxvm calls dev
  waxvm calls dev --json | jq -r '.[] | select(.result == null) | .id'`,
		Args:              arguments("NAME"),
		ValidArgsFunction: inOrder(completeSessions),
	}
	return callListing.give(cmd, func(args []string) (all []host.Call, err error) {
		err = withGuest(cmd, v, args[0], func(ctx context.Context, s *host.Session) error {
			all, err = collectCalls(s.Calls(ctx))
			return err
		})
		return all, err
	})
}

// collectCalls has limits, since a guest can make up any number of calls.
func collectCalls(calls iter.Seq2[host.Call, error]) (all []host.Call, _ error) {
	const maxCalls, maxBytes, perArg = 1_000_000, 256 << 20, 16
	bytes := 0
	for call, err := range calls {
		if err != nil {
			return nil, err
		}
		bytes += len(call.ID)
		for _, arg := range call.Args {
			bytes += perArg + len(arg)
		}
		if call.Result != nil {
			bytes += len(call.Result.Reason)
		}
		if all = append(all, call); len(all) > maxCalls || bytes > maxBytes {
			return nil, errors.New("the list is over its limit of a million calls or 256 MiB; read it from Go, with Session.Calls")
		}
	}
	return all, nil
}

var callListing = listing[host.Call, callReport]{
	heads: []string{"ID", "KIND", "STARTED", "RESULT", "COMMAND"},
	row: func(call host.Call) []string {
		result := "running"
		if call.Result != nil {
			result = fmt.Sprintf("%.40s", call.Result)
		}
		return []string{call.ID, kindOf(call), timeText(call.Started), result, shellWords(call.Args)}
	},
	report: func(call host.Call) callReport {
		r := callReport{idReport: idReportOf(call.ID), Kind: kindOf(call), Args: append([]string{}, call.Args...), Started: call.Started}
		if call.Result != nil {
			r.Result = new(resultReportOf(call.Result))
		}
		return r
	},
}

// A callReport is what --json prints for a call's record. Its names are a promise, documented in docs/cli.md.
type callReport struct {
	idReport
	Kind    string        `json:"kind"`
	Args    []string      `json:"args"`
	Started time.Time     `json:"started"`
	Result  *resultReport `json:"result"`
}

func kindOf(call host.Call) string {
	switch {
	case call.Service:
		return "service"
	case call.Turn:
		return "turn"
	}
	return "call"
}
