package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/imagebuild"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
	"github.com/waxvm/waxvm/rootfs"
)

// buildImages builds any source that --image or --tools gave, and replaces it with the name of its stored image.
func (f *specFlags) buildImages(cmd *cobra.Command, log *stderrlog.Logger) error {
	if f.image == "" && len(f.tools) == 0 {
		return nil
	}
	if err := f.buildDockerfiles(cmd, log); err != nil {
		return err
	}
	return withoutSession(withImages(cmd, log, func(ctx context.Context, store *host.Images) (err error) {
		if f.image != "" {
			if f.image, err = resolveImage(ctx, log, store, f.image, rootfs.Options{Root: true, Warn: warnOfNonRootSource(log)}); err != nil {
				return err
			}
		}
		for i, tool := range f.tools {
			if f.tools[i].Image, err = resolveImage(ctx, log, store, tool.Image, rootfs.Options{}); err != nil {
				return err
			}
		}
		return nil
	}))
}

// buildDockerfiles builds any Dockerfile that --image or --tools gave, with the egress that the session will have.
// It replaces each with the name of its stored image.
func (f *specFlags) buildDockerfiles(cmd *cobra.Command, log *stderrlog.Logger) error {
	sources := []*string{&f.image}
	for i := range f.tools {
		sources = append(sources, &f.tools[i].Image)
	}
	for _, source := range sources {
		if !imagebuild.IsDockerfile(*source) {
			continue
		}
		options := dockerfileAsSource(*source)
		f.egress.Apply(&options.Guest)
		err := withImages(cmd, log, func(ctx context.Context, store *host.Images) error {
			if _, err := store.Get(ctx, *source); err == nil { // a stored image's name comes before a file's
				return nil
			}
			key, err := imagebuild.InputKey(ctx, store, options)
			if err != nil {
				return err
			}
			prefix := namePrefix(*source, true)
			options.Cache = strings.TrimSuffix(prefix, "-")
			*source, err = buildOnce(ctx, log, store, prefix, key, func(name string) (host.Image, error) {
				return buildDockerfile(cmd, log, name, "", options)
			})
			return err
		})
		if err != nil {
			return withoutSession(err)
		}
	}
	return nil
}
