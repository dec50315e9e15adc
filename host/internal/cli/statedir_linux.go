package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/host/internal/assets"
	"github.com/waxvm/waxvm/host/internal/images"
	"github.com/waxvm/waxvm/host/internal/state"
)

// The functions in this file read the state directory directly, and so need no daemon.

func sessionNames() []string {
	sessions, _ := state.Names("")
	return sessions
}

func snapshotNames() []string {
	_, snapshots := state.Names("")
	return snapshots
}

// lockBuild waits for the lock on building the named image, so that two processes don't build it at once.
func lockBuild(ctx context.Context, name string) (unlock func(), _ error) {
	store, err := imageStore()
	if err != nil {
		return nil, err
	}
	return store.LockBuild(ctx, name)
}

// hasDisplay reports whether an image sets DISPLAY. It reads the image rather than ask the guest,
// so that an agent that is starting need not wait for a boot.
func hasDisplay(digest string) bool {
	store, err := imageStore()
	if err != nil {
		return false
	}
	image, _ := store.Check(digest) // any damage is reported when the session boots
	return slices.ContainsFunc(image.Env, func(entry string) bool { return strings.HasPrefix(entry, "DISPLAY=") })
}

func imageStore() (images.Store, error) {
	dir, err := state.Locate("")
	if err != nil {
		return images.Store{}, err
	}
	return state.OpenImages(dir, assets.GuestArch(""))
}
