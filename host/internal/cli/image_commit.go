package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/imagebuild"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

func imageCommitCommand(log *stderrlog.Logger) *cobra.Command {
	return &cobra.Command{
		Use:   "commit SESSION NAME",
		Short: "Make an image of a session's files, and print its digest",
		Long: `Commit stores the files that a session has now as the image NAME. The session
stays as it is. The new image has the variables, user and other settings of the
session's own image, and none that were given to the session.

The image leaves out whatever is mounted, the record of calls, and what waxvm
wrote in the guest for its network access and secrets.`,
		Example:           "  waxvm image commit dev ready && waxvm run --image ready -- make test",
		Args:              arguments("SESSION", "NAME"),
		ValidArgsFunction: positional(completeSessions, completeImages),
		RunE: func(cmd *cobra.Command, args []string) error {
			return withHost(cmd, log, func(ctx context.Context, h *host.Host) error {
				var image host.Image
				err := log.WithStatus("committing "+args[0], func() (err error) {
					image, err = imagebuild.Commit(ctx, h, args[0], args[1], imagebuild.CommitOptions{Warn: func(text string) { log.Warnf("%s", text) }})
					return err
				})
				if err == nil {
					_, err = fmt.Fprintln(cmd.OutOrStdout(), image.Digest)
				}
				return err
			})
		},
	}
}
