package cli

import (
	"context"

	"github.com/waxvm/waxvm/host/internal/assets"
	"github.com/waxvm/waxvm/host/internal/state"
)

// The functions in this file read the state directory directly, and so need no daemon.

func storedNames() (sessions, snapshots []string) { return state.Names("") }

// lockBuild waits for the lock on building the named image, so that two processes don't build it at once.
func lockBuild(ctx context.Context, name string) (unlock func(), _ error) {
	if !usesStateDir() {
		return func() {}, nil
	}
	dir, err := state.Locate("")
	if err != nil {
		return nil, err
	}
	store, err := state.OpenImages(dir, assets.GuestArch(""))
	if err != nil {
		return nil, err
	}
	return store.LockBuild(ctx, name)
}
