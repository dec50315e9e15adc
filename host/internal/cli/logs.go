package cli

import (
	"context"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
	"github.com/waxvm/waxvm/host/internal/printable"
)

func logsCommand(log *stderrlog.Logger) *cobra.Command {
	return &cobra.Command{
		Use:   "logs NAME",
		Short: "Print a session's console and audit log, without waking it",
		Long: `Logs prints the last MiB of output from the guest's kernel, its init and its VMM, across
all boots. The audit log follows, with a line for each request to the outside and each
denial. Control characters are escaped. For a call's output, see attach.`,
		Example:           "  waxvm logs dev | tail",
		Args:              arguments("NAME"),
		ValidArgsFunction: positional(completeSessions),
		RunE: func(cmd *cobra.Command, args []string) error {
			return withSession(cmd, log, args[0], func(ctx context.Context, s *host.Session) error {
				logs, err := s.Logs(ctx)
				if err != nil {
					return err
				}
				text := printable.Lines(string(logs.Console))
				if text != "" && !strings.HasSuffix(text, "\n") {
					text += "\n"
				}
				_, err = io.WriteString(cmd.OutOrStdout(), text+printable.Lines(string(logs.Audit)))
				return err
			})
		},
	}
}
