//go:build linux

package spec

import (
	"context"
	"slices"

	"github.com/waxvm/waxvm/host/internal/assets"
	"github.com/waxvm/waxvm/host/internal/images"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
	"github.com/waxvm/waxvm/rootfs/imagefile"
)

// pinImages fills in the digests that a record lacks, and pins those images.
func (r Resolver) pinImages(ctx context.Context, pins *images.Pins, record *state.Session, requested *pb.Spec) error {
	// A request that names the image, and has cleared or changed its digest, asks for the image that has the name now.
	asksByName := requested.GetImage() != "" && requested.ImageDigest != nil && requested.GetImageDigest() != record.ImageDigest
	if record.ImageDigest == "" || asksByName {
		digest, err := r.pin(ctx, pins, record.Image)
		if err != nil {
			return err
		}
		if record.ImageDigest != "" && digest != record.ImageDigest {
			return errkind.Invalid.Errorf("the image %q has been rebuilt, and the disk was made for the old one; leave the image out to keep that; %s",
				record.Image, moveCure)
		}
		record.ImageDigest = digest
	}
	for i, tool := range record.Tools {
		if tool.Digest == "" {
			digest, err := r.pin(ctx, pins, tool.Image)
			if err != nil {
				return err
			}
			record.Tools[i].Digest = digest
		}
	}
	return nil
}

// pin returns the digest of the image that has a name. Unless the store has an image with the default name,
// that name means the base image in the assets.
func (r Resolver) pin(ctx context.Context, pins *images.Pins, name string) (digest string, _ error) {
	digest, err := pins.Name(name)
	if name != defaultImage || !errkind.NotFound.Matches(err) {
		return digest, err
	}
	if err := r.Assets.Check(assets.Base); err != nil {
		return "", err
	}
	return pins.Asset(ctx, defaultImage, r.Assets.Path(assets.Base))
}

// PinBaseIfUsed copies the base image from the assets to the store, and pins it, if the record uses that image.
func (r Resolver) PinBaseIfUsed(ctx context.Context, pins *images.Pins, record state.Session) error {
	path := r.Assets.Path(assets.Base)
	if base, _ := imagefile.Read(path); !slices.Contains(record.Digests(), base.Digest) {
		return nil
	}
	_, err := pins.Asset(ctx, defaultImage, path)
	return err
}
