package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/waxvm/waxvm/test/internal/fixture"
)

// floor returns a baseline: the product's VM with another init, timed by host/internal/floor.
func (b *bench) floor(ctx context.Context, init []byte) (side, error) {
	assets, err := os.MkdirTemp(b.scratch, "floor-")
	if err != nil {
		return nil, err
	}
	if err := fixture.LinkAssets(assets, b.assets, "boot.img"); err != nil {
		return nil, err
	}
	if err := fixture.Disk(ctx, filepath.Join(assets, "boot.img"), fixture.Files{"dev/": nil, "init": init}); err != nil {
		return nil, err
	}
	timer := filepath.Join(b.scratch, "floor")
	if err := fixture.Build(ctx, timer, "host/internal/floor"); err != nil {
		return nil, err
	}
	return func() (time.Duration, error) {
		// In one state directory, the two boot images would keep replacing each other.
		cmd := exec.CommandContext(ctx, timer, filepath.Join(assets, "state"), assets)
		cmd.Stderr = os.Stderr
		took, err := cmd.Output()
		if err != nil {
			return 0, fmt.Errorf("time the floor: %w", err)
		}
		return time.ParseDuration(string(took))
	}, nil
}
