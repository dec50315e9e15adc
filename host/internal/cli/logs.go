package cli

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
	"github.com/waxvm/waxvm/host/internal/printable"
)

func logsCommand(log *stderrlog.Logger) *cobra.Command {
	var follow bool
	cmd := &cobra.Command{
		Use:   "logs NAME",
		Short: "Print a session's console, network requests and activity",
		Long: `Logs prints three logs of a session, across all its boots, and doesn't wake it:

  console   the last MiB from the guest's kernel and init, and from the VM
  audit     a line for each request to the network, allowed or denied
  activity  the start and end of each call with an ID and of each service,
            each use of an MCP tool, and what the harness prints between turns

Last comes any service or harness that is failing, with the end of its output.
Control characters are escaped. For a call's own output, use 'waxvm attach'.`,
		Example: `  waxvm logs dev | tail
  waxvm logs box -f`,
		Args:              arguments("NAME"),
		ValidArgsFunction: positional(completeSessions),
		RunE: func(cmd *cobra.Command, args []string) error {
			return withSession(cmd, log, args[0], func(ctx context.Context, s *host.Session) error {
				if follow {
					return followActivity(ctx, cmd.OutOrStdout(), s)
				}
				return printLogs(ctx, cmd.OutOrStdout(), s)
			})
		},
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "print only the activity log, and then its new lines until Ctrl-C")
	return cmd
}

func printLogs(ctx context.Context, w io.Writer, s *host.Session) error {
	logs, err := s.Logs(ctx)
	if err != nil {
		return err
	}
	info, err := s.Info(ctx)
	if err != nil {
		return err
	}
	text := string(logs.Console)
	if text != "" && !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	if _, err := io.WriteString(w, printable.Lines(text+string(logs.Audit)+string(logs.Activity))); err != nil {
		return err
	}
	t := newTable(w)
	printFailures(t, info.Failures)
	return t.Flush()
}

func followActivity(ctx context.Context, w io.Writer, s *host.Session) error {
	for line, err := range s.FollowActivity(ctx) {
		if err == nil {
			_, err = fmt.Fprintln(w, printable.Line(line))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
