package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/assets"
	"github.com/waxvm/waxvm/host/internal/cli/bytesize"
	"github.com/waxvm/waxvm/host/internal/cli/report"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/rootfs"
	"github.com/waxvm/waxvm/rootfs/imagefile"
)

func imageCommand(log *stderrlog.Logger) *cobra.Command {
	return withSubcommands(&cobra.Command{
		Use:        "image",
		SuggestFor: []string{"build", "pull"},
		Short:      "Build, list and remove images",
		Example:    "  waxvm image build py python:3.13-slim && waxvm run --image py -- python3 -V",
	}, imageBuildCommand(log), imageLsCommand(), imageRmCommand())
}

func imageBuildCommand(log *stderrlog.Logger) *cobra.Command {
	var (
		options rootfs.Options
		file    string
	)
	cmd := &cobra.Command{
		Use:   "build NAME SOURCE",
		Short: "Build an image, and print its digest",
		Long: `Build makes an image and stores it under NAME. It needs no root, Docker or mount.
SOURCE is a directory, a tar, an OCI layout, a docker save archive, a registry reference,
a stock recipe or an image file. If NAME was taken, existing sessions keep the old image.`,
		Example: `  waxvm image build py python:3.13-slim
  waxvm image build harness ./dist -o harness.img
  waxvm image build harness harness.img`,
		Args:              arguments("NAME", "SOURCE"),
		ValidArgsFunction: positional(completeImages, completeSources),
		RunE: func(cmd *cobra.Command, args []string) error {
			if file == "-" {
				return usageError(cmd, errors.New("an image can't be written to stdout; give -o a file"))
			}
			options.Platform = cmp.Or(options.Platform, guestPlatform())
			options.Warn = warnOfNonRootSource(log)
			digest, err := buildNamed(cmd.Context(), log, args[0], args[1], file, options)
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), digest)
			}
			return withoutSession(err)
		},
	}
	cmd.Flags().StringVar(&options.Platform, "platform", "", "build for `OS/CPU`, such as linux/arm64 (default the guests')")
	cmd.Flags().StringVarP(&file, "output", "o", "", "also write the image to `FILE`")
	return cmd
}

// warnOfNonRootSource returns a function that prints a build's warning that its source is not a root file system.
// The source is then probably a project, so the function adds how to work on one.
func warnOfNonRootSource(log *stderrlog.Logger) func(string) {
	return func(text string) {
		log.Warnf("%s; to work on a project, copy it into a session of another image with 'waxvm cp', or mount it with --tools", text)
	}
}

// buildNamed builds an image, stores it under name and returns its digest. If file is set, the image is written there too.
func buildNamed(ctx context.Context, log *stderrlog.Logger, name, source, file string, options rootfs.Options) (string, error) {
	if err := protocol.CheckName("image", name); err != nil {
		return "", err
	}
	store, err := host.OpenImages("")
	if err != nil {
		return "", err
	}
	if file == "" {
		if isForeign(options.Platform) {
			return "", fmt.Errorf("this machine can't boot images for %s, and so stores none; write it to a file with -o", options.Platform)
		}
		image, err := buildInto(ctx, log, store, name, source, options)
		return image.Digest, err
	}
	info, err := buildFile(ctx, log, file, source, options)
	if err != nil {
		return "", err
	}
	_, err = store.Add(ctx, name, file)
	if errors.Is(err, imagefile.ErrArchitecture) {
		log.Warnf("the image is for %s, so it is in %s and not in this machine's store", info.Config.Architecture, file)
		err = nil
	}
	return info.Digest, err
}

// guestPlatform returns the guests' platform. It is this machine's, unless the assets are for another CPU.
func guestPlatform() string { return "linux/" + assets.GuestArch("") }

// isForeign reports whether a platform names a supported CPU other than the guests'.
// An unknown platform is not foreign: the build refuses it, with a better error.
func isForeign(platform string) bool {
	cpu, named := strings.CutPrefix(platform, "linux/")
	cpu, _, _ = strings.Cut(cpu, "/")
	return named && (cpu == "amd64" || cpu == "arm64") && cpu != assets.GuestArch("")
}

func buildInto(ctx context.Context, log *stderrlog.Logger, store *host.Images, name, source string, options rootfs.Options) (host.Image, error) {
	return store.Build(ctx, name, func(dst string) error {
		_, err := buildFile(ctx, log, dst, source, options)
		return err
	})
}

// buildFile is rootfs.Build with a progress bar.
func buildFile(ctx context.Context, log *stderrlog.Logger, dst, source string, options rootfs.Options) (info imagefile.Info, err error) {
	err = log.WithProgress("building", func(progress *stderrlog.Progress) error {
		options.Progress = func(p rootfs.Progress) { progress.Report(p.Step, p.Done, p.Total) }
		info, err = rootfs.Build(ctx, dst, source, options)
		return err
	})
	return info, err
}

func imageLsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List the images, and the sessions that use them",
		Example: `  waxvm image ls
  waxvm image ls --json | jq -r '.[] | select(.users == []) | .name'`,
		Args: noArguments,
	}
	return imageListing.bind(cmd, func([]string) ([]host.Image, error) {
		_, all, err := storedImages()
		return all, err
	})
}

func storedImages() (*host.Images, []host.Image, error) {
	store, err := host.OpenImages("")
	if err != nil {
		return nil, nil, err
	}
	all, err := store.List()
	return store, all, err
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

func imageRmCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "rm NAME...",
		Short:             "Remove an image's name",
		Long:              "Rm removes a name. The image itself is deleted once no name or session refers to it.",
		Example:           "  waxvm image rm py",
		Args:              arguments("NAME..."),
		ValidArgsFunction: completeImages,
		RunE: func(_ *cobra.Command, names []string) (all error) {
			store, err := host.OpenImages("")
			if err != nil {
				return err
			}
			for _, name := range names {
				all = errors.Join(all, store.Remove(name))
			}
			return all
		},
	}
}
