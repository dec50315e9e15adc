//go:build linux

package engine

import (
	"context"
	"slices"

	"github.com/waxvm/waxvm/host/internal/assets"
	"github.com/waxvm/waxvm/host/internal/images"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// baseImage is the default image. Unless the store has one of that name, it is the asset.
const baseImage = "base"

// withImages fills in the digests and defaults that a session lacks, and keeps those images while save records it.
func (e *Engine) withImages(ctx context.Context, stored *state.Session, save func() error) error {
	pins := e.store.Images.NewPins()
	defer e.sweepImages()
	defer pins.Release()
	var err error
	if stored.ImageDigest == "" {
		stored.ImageDigest, err = e.pin(ctx, pins, stored.Image)
	}
	if err == nil {
		err = e.takeImageDefaults(stored)
	}
	for i, tool := range stored.Tools {
		if err == nil && tool.Digest == "" {
			stored.Tools[i].Digest, err = e.pin(ctx, pins, tool.Image)
		}
	}
	if err != nil {
		return err
	}
	return save()
}

func (e *Engine) pin(ctx context.Context, pins *images.Pins, name string) (string, error) {
	digest, err := pins.Name(name)
	if kind, _ := errkind.Of(err); kind != errkind.NotFound || name != baseImage {
		return digest, err
	}
	if err := e.assets.Check(assets.Base); err != nil {
		return "", err
	}
	return pins.Asset(ctx, name, e.assets.Path(assets.Base))
}

// checkSameImage fails unless a name still means the image with that digest.
func (e *Engine) checkSameImage(name, digest string) error {
	pins := e.store.Images.NewPins()
	defer pins.Release()
	current, err := e.pin(e.life, pins, name)
	if err == nil && current != digest {
		return errkind.Invalid.Errorf("the image %q has been rebuilt, and a disk can't move to another image; "+
			"create a new session for the new one, or leave the image out to keep the old one", name)
	}
	return err
}

// sweepImages frees the images that have lost their last user.
func (e *Engine) sweepImages() {
	if err := e.store.Images.Sweep(); err != nil {
		e.config.Logger.Warn("can't free unused images", "error", err)
	}
}

// freeSwappedImages frees the tool disks that only a boot that has ended still needed.
func (s *session) freeSwappedImages(ended vmm.Boot) {
	if stored, _ := s.dir.Load(); len(ended.Images) > 0 && !slices.Equal(ended.Images[1:], stored.Digests()) { // the first is the init's
		s.engine.sweepImages()
	}
}

// disks returns a session's disk and then a boot's images, which is the order in which its init expects them.
func (s *session) disks(digests []string) ([]vmm.Disk, error) {
	store := s.engine.store.Images
	disks := []vmm.Disk{{Path: s.dir.Disk(), Writable: true}}
	for _, digest := range digests {
		if _, err := store.Check(digest); state.IsTransient(err) {
			return nil, err
		} else if err != nil {
			return nil, errkind.Damaged.Errorf("%v; restore it or build it again, or remove the session", err)
		}
		disks = append(disks, vmm.Disk{Path: store.Path(digest)})
	}
	return disks, nil
}

// readImage notes the settings of the session's image, before a VM is started or adopted. So greeting a guest
// opens no file, and a shortage of descriptors can't cost one that is running.
func (s *session) readImage(stored state.Session) error {
	image, err := s.engine.store.Images.Check(stored.ImageDigest)
	if state.IsTransient(err) { // a boot reports any damage, and an adoption must go on in spite of it
		return err
	}
	s.image = image
	return nil
}

// bootRequest tells an init about those disks.
func (s *session) bootRequest(stored state.Session) *pb.BootRequest {
	image := s.image
	request := &pb.BootRequest{Hostname: s.name, Defaults: &pb.Defaults{User: []byte(image.User), Dir: []byte(image.WorkingDir)}}
	request.Init = initOf(s.name, stored)
	for _, entry := range image.Env {
		request.Defaults.Env = append(request.Defaults.Env, []byte(entry))
	}
	for _, tool := range stored.Tools {
		request.ToolPaths = append(request.ToolPaths, tool.Path)
	}
	return request
}
