package cli

import (
	"bytes"
	"context"
	"fmt"

	"github.com/waxvm/waxvm/host/internal/assets"
	"github.com/waxvm/waxvm/host/internal/setup"
)

// setUp installs the assets from a tarball, or without one from source.
func setUp(ctx context.Context, v *voice, tarball, sum string) error {
	dir, err := assets.Cached()
	if err != nil {
		return err
	}
	if tarball == "" {
		err = buildAssets(ctx, v, dir)
	} else {
		err = unpackAssets(ctx, v, dir, setup.Tarball{Source: tarball, SHA256: sum})
	}
	if err != nil {
		return err
	}
	v.warn(fmt.Sprintf("the assets are in %s (version %s)", dir, dir.Stamp().Version))
	if found, _ := assets.Find(""); found != dir {
		v.warn(fmt.Sprintf("this waxvm looks in %s instead; to change that, set WAXVM_ASSETS=%s", found, dir))
	} else if err := dir.CheckVersion(); err != nil {
		v.warn(err.Error())
	}
	return nil
}

func unpackAssets(ctx context.Context, v *voice, dir assets.Dir, tarball setup.Tarball) error {
	if err := v.showing("unpacking", func(m *meter) error {
		tarball.Progress = func(done, total int64) { m.report("unpacking", done, total) }
		return tarball.Install(ctx, dir)
	}); err != nil {
		return fmt.Errorf("set up from %s: %w", tarball.Name(), err)
	}
	return nil
}

func buildAssets(ctx context.Context, v *voice, dir assets.Dir) error {
	source, err := setup.FindSource(ctx)
	if err != nil {
		return err
	}
	v.warn("building the assets from " + source.Dir)
	log, held := v.w, new(bytes.Buffer)
	if v.quiet {
		log = held
	}
	if err := source.Install(ctx, dir, log); err != nil {
		_, _ = held.WriteTo(v.w)
		return fmt.Errorf("set up from source: %w", err)
	}
	return nil
}
