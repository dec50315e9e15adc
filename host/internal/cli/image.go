package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/bytesize"
	"github.com/waxvm/waxvm/host/internal/cli/report"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

func imageCommand(log *stderrlog.Logger) *cobra.Command {
	return withSubcommands(&cobra.Command{
		Use:        "image",
		SuggestFor: []string{"build", "pull"},
		Short:      "Build, list and remove images, from which sessions boot",
		Long: `An image is the read-only root file system from which a session boots. The image
named base is Debian, and comes with waxvm. Choose another with --image.`,
		Example: `  waxvm image build py python:3.13-slim
  waxvm run --image py -- python3 -V`,
	}, imageBuildCommand(log), imageCommitCommand(log), imageLsCommand(log), imageRmCommand(log))
}

func imageLsCommand(log *stderrlog.Logger) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List the images, and what uses each",
		Example: `  waxvm image ls
  waxvm image ls --json | jq -r '.[] | select(.users == []) | .name'`,
		Args: noArguments,
	}
	return imageListing.bind(cmd, func([]string) ([]host.Image, error) { return listImages(cmd, log) })
}

func listImages(cmd *cobra.Command, log *stderrlog.Logger) (all []host.Image, err error) {
	err = withImages(cmd, log, func(_ context.Context, store *host.Images) error {
		all, err = store.List()
		return err
	})
	return all, err
}

var imageListing = listing[host.Image, report.Image]{
	headers: []string{"NAME", "DIGEST", "SIZE", "USERS"},
	row: func(image host.Image) []string {
		const shownUsers = 5
		users := strings.Join(image.Users[:min(len(image.Users), shownUsers)], ", ")
		if more := len(image.Users) - shownUsers; more > 0 {
			users += fmt.Sprintf(" and %d more", more)
		}
		return []string{cmp.Or(image.Name, "-"), fmt.Sprintf("%.19s", image.Digest), bytesize.Rounded(image.Size), users}
	},
	report: report.NewImage,
}

func imageRmCommand(log *stderrlog.Logger) *cobra.Command {
	return &cobra.Command{
		Use:   "rm NAME...",
		Short: "Remove an image",
		Long: `Rm removes an image's name. Sessions and snapshots that use the image keep
working, and the image is deleted once nothing uses it and it has no other name.`,
		Example:           "  waxvm image rm py",
		Args:              arguments("NAME..."),
		ValidArgsFunction: completeImages,
		RunE: func(cmd *cobra.Command, names []string) error {
			return withImages(cmd, log, func(_ context.Context, store *host.Images) (all error) {
				for _, name := range names {
					all = errors.Join(all, store.Remove(name))
				}
				return all
			})
		},
	}
}
