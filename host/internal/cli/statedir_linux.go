package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/host/internal/assets"
	"github.com/waxvm/waxvm/host/internal/images"
	"github.com/waxvm/waxvm/host/internal/state"
)

// These go straight to the state directory, and so need no daemon.

func sessionNames() []string {
	sessions, _ := state.Names("")
	return sessions
}

func snapshotNames() []string {
	_, snapshots := state.Names("")
	return snapshots
}

// turnToBuild waits until no other waxvm has its turn at an image's name.
func turnToBuild(ctx context.Context, name string) (end func(), _ error) {
	store, err := imageStore()
	if err != nil {
		return nil, err
	}
	return store.Turn(ctx, name)
}

// hasDisplay reports whether an image sets DISPLAY. Asking the guest would keep an agent waiting for a boot as it starts.
func hasDisplay(digest string) bool {
	store, err := imageStore()
	if err != nil {
		return false
	}
	image, _ := store.Check(digest) // a boot tells of any damage
	return slices.ContainsFunc(image.Env, func(entry string) bool { return strings.HasPrefix(entry, "DISPLAY=") })
}

func imageStore() (images.Store, error) {
	dir, err := state.Locate("")
	if err != nil {
		return images.Store{}, err
	}
	return state.OpenImages(dir, assets.GuestArch(""))
}
