package cli

import (
	"bytes"
	"context"
	"fmt"

	"github.com/waxvm/waxvm/host/internal/assets"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
	"github.com/waxvm/waxvm/host/internal/setup"
)

// setUp installs the assets from a tarball, or builds them from source if tarball is empty.
func setUp(ctx context.Context, log *stderrlog.Logger, tarball, sum string) error {
	dir, err := assets.Cached()
	if err != nil {
		return err
	}
	if tarball == "" {
		err = buildAssets(ctx, log, dir)
	} else {
		err = unpackAssets(ctx, log, dir, setup.Tarball{Source: tarball, SHA256: sum})
	}
	if err != nil {
		return err
	}
	log.Warnf("the assets are in %s (version %s)", dir, dir.Stamp().Version)
	if found, _ := assets.Find(""); found != dir {
		log.Warnf("this waxvm looks in %s instead; to change that, set WAXVM_ASSETS=%s", found, dir)
	} else if err := dir.CheckVersion(); err != nil {
		log.Warnf("%v", err)
	}
	return nil
}

func unpackAssets(ctx context.Context, log *stderrlog.Logger, dir assets.Dir, tarball setup.Tarball) error {
	if err := log.WithProgress("unpacking", func(progress *stderrlog.Progress) error {
		tarball.Progress = func(done, total int64) { progress.Report("unpacking", done, total) }
		return tarball.Install(ctx, dir)
	}); err != nil {
		return fmt.Errorf("set up from %s: %w", tarball.Name(), err)
	}
	return nil
}

func buildAssets(ctx context.Context, log *stderrlog.Logger, dir assets.Dir) error {
	source, err := setup.FindSource(ctx)
	if err != nil {
		return err
	}
	log.Warnf("building the assets from %s", source.Dir)
	// With -q, the build's output is held back, and shown only if the build fails.
	var held bytes.Buffer
	output := log.Out
	if log.Quiet {
		output = &held
	}
	if err := source.Install(ctx, dir, output); err != nil {
		_, _ = held.WriteTo(log.Out)
		return fmt.Errorf("set up from source: %w", err)
	}
	return nil
}
