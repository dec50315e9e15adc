package cli

import (
	"context"
	"io"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

func exportCommand(log *stderrlog.Logger) *cobra.Command {
	var options host.ExportOptions
	cmd := &cobra.Command{
		Use:   "export NAME FILE",
		Short: "Write a sleeping session to a file, for another host",
		Long: `Export writes a session's settings, files and images to FILE, from which
'waxvm import' creates the session again. Put the session to sleep first. The
values of its secrets are not exported. A FILE of - is stdout.`,
		Example: `  waxvm sleep dev && waxvm export dev dev.waxvm
  waxvm export dev - --without-images | ssh other waxvm import dev -`,
		Args:              arguments("NAME", "FILE"),
		ValidArgsFunction: positional(completeSessions, completeFiles),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := checkNotTerminal(cmd, args[1]); err != nil {
				return err
			}
			return withSession(cmd, log, args[0], func(ctx context.Context, s *host.Session) error {
				return writeOutput(cmd, args[1], func(w io.Writer) error {
					return log.WithProgress("exporting "+args[0], func(progress *stderrlog.Progress) error {
						return s.Export(ctx, progress.Writer(w), options)
					})
				})
			})
		},
	}
	cmd.Flags().BoolVar(&options.WithoutImages, "without-images", false, "leave out the images, for a host that already has them")
	addWithCheckpoints(cmd, &options.WithCheckpoints)
	return cmd
}
