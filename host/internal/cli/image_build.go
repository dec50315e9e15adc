package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/imagebuild"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/rootfs"
	"github.com/waxvm/waxvm/rootfs/imagefile"
)

func imageBuildCommand(log *stderrlog.Logger) *cobra.Command {
	var (
		request    buildRequest
		dockerfile dockerfileFlags
	)
	cmd := &cobra.Command{
		Use:   "build NAME SOURCE",
		Short: "Build an image, and print its digest",
		Long: `Build makes an image and stores it under NAME. It needs no root and no Docker.
If NAME was taken, existing sessions keep the old image. SOURCE is one of:

  python:3.13-slim   an image in a registry; it needs a tag or a /
  stock:dev          one of waxvm's Debian recipes: base, dev, docker, systemd,
                     desktop, e2b-base, e2b-code-interpreter or e2b-desktop
  ./app/Dockerfile   a Dockerfile, with its directory as the context
  ./tree, root.tar   a whole root file system, as a directory or a tar
  ./oci, saved.tar   an OCI layout, or an archive from docker save
  app.img            a file that -o wrote

A Dockerfile's steps run in a throwaway VM, which reaches only the names that
you give with --allow. The snapshot build-cache.NAME keeps the steps for the
next build.

For a host on the network, the image is built on this machine and then uploaded.
But the host builds stock recipes itself, and runs a Dockerfile's steps.`,
		Example: `  waxvm image build py python:3.13-slim
  waxvm image build app . -f Dockerfile --allow deb.debian.org:80
  waxvm image build harness ./dist -o harness.img
  waxvm image build harness harness.img`,
		Args:              arguments("NAME", "SOURCE"),
		ValidArgsFunction: positional(completeImages, completeSources),
		RunE: func(cmd *cobra.Command, args []string) error {
			request.name, request.source = args[0], args[1]
			if request.output == "-" {
				return usageError(cmd, errors.New("an image can't be written to stdout; give -o a file"))
			}
			if err := protocol.CheckName("image", request.name); err != nil {
				return err
			}
			build := buildSource
			if dockerfile.file != "" || imagebuild.IsDockerfile(request.source) {
				build = dockerfile.build
			} else if err := dockerfile.checkUnused(cmd); err != nil {
				return err
			}
			digest, err := build(cmd, log, request)
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), digest)
			}
			return withoutSession(err)
		},
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVar(&request.platform, "platform", "", "build for `OS/CPU`: linux/amd64 or linux/arm64 (default that of the host's guests)")
	cmd.Flags().StringVarP(&request.output, "output", "o", "", "also write the image to `FILE`, which any host can use as a SOURCE")
	dockerfile.register(cmd.Flags())
	return cmd
}

// A buildRequest is what image build takes for every kind of source.
type buildRequest struct{ name, source, output, platform string }

// buildSource builds a source other than a Dockerfile, and returns the image's digest.
func buildSource(cmd *cobra.Command, log *stderrlog.Logger, r buildRequest) (digest string, err error) {
	err = withImages(cmd, log, func(ctx context.Context, store *host.Images) error {
		digest, err = buildNamed(ctx, log, store, r.name, r.source, r.output, rootfs.Options{Platform: r.platform, Warn: warnOfNonRootSource(log)})
		return err
	})
	return digest, err
}

// warnOfNonRootSource returns a function that prints a build's warning that its source is not a root file system.
// The source is then probably a project, so the function adds how to work on one.
func warnOfNonRootSource(log *stderrlog.Logger) func(string) {
	return func(text string) {
		log.Warnf("%s\nto build its Dockerfile, give that file as the source\n"+
			"to work on a project, copy it into a session of another image with 'waxvm cp', or mount it with --tools", text)
	}
}

// buildNamed builds an image, stores it under name and returns its digest. If file is set, the image is written there too.
func buildNamed(ctx context.Context, log *stderrlog.Logger, store *host.Images, name, source, file string, options rootfs.Options) (string, error) {
	guests, err := store.Platform(ctx)
	if err != nil {
		return "", err
	}
	options.Platform = cmp.Or(options.Platform, guests)
	var image host.Image
	switch {
	case file != "":
		return buildFileAndStore(ctx, log, store, name, source, file, options, guests)
	case isForeign(options.Platform, guests):
		err = fmt.Errorf("the host can't boot images for %s, and so stores none; write it to a file with -o", options.Platform)
	case hostBuilds(source):
		image, err = addStock(ctx, log, store, name, source)
	default:
		image, err = buildInto(ctx, log, store, name, source, options)
	}
	return image.Digest, err
}

func buildFileAndStore(
	ctx context.Context, log *stderrlog.Logger, store *host.Images, name, source, file string, options rootfs.Options, guests string,
) (string, error) {
	info, err := buildFile(ctx, log, file, source, options)
	switch {
	case err != nil:
	case isForeign("linux/"+info.Config.Architecture, guests):
		log.Warnf("the image is for %s, so it is in %s and not in the host's store", info.Config.Architecture, file)
	default:
		_, err = store.Add(ctx, name, file)
	}
	return info.Digest, err
}

// isForeign reports whether a platform names a supported CPU other than the guests'.
// An unknown platform is not foreign: the build refuses it, with a better error.
func isForeign(platform, guests string) bool {
	cpu, named := strings.CutPrefix(platform, "linux/")
	cpu, _, _ = strings.Cut(cpu, "/")
	return named && (cpu == "amd64" || cpu == "arm64") && "linux/"+cpu != guests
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
