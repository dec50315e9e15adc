package imagebuild

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/rootfs"
)

// maxBases is how many tool disks a session can have.
const maxBases = 8

// A base is an image that the Dockerfile names. Wherever it comes from, the guest gets it as a tool disk.
// So the guest never talks to a registry, and never copies an image.
type base struct {
	reference string         // a stored image's name, a stock recipe, or a registry's reference
	remote    *rootfs.Remote // nil unless it is in a registry
	firstUse  *step

	// These are set by attachBases.
	path    string     // where the guest has it
	image   host.Image // with its Config
	standIn standIn
}

func isStock(reference string) bool { return strings.HasPrefix(reference, "stock:") }

// findStored describes the stored image that a reference names. If there is none, the error is fs.ErrNotExist.
func findStored(ctx context.Context, store *host.Images, reference string) (host.Image, error) {
	if protocol.CheckName("image", reference) != nil {
		return host.Image{}, fs.ErrNotExist
	}
	return store.Get(ctx, reference)
}

// findBases works out where each image is, and downloads no layer.
func (b *build) findBases(ctx context.Context) error {
	b.bases = map[string]*base{}
	for name, s := range b.plan.images() {
		if len(b.bases) == maxBases {
			return s.fail(invalid("a build can use up to %d different images", maxBases))
		}
		found := &base{reference: cmp.Or(b.opts.Aliases[name], name), firstUse: s}
		b.bases[name] = found
		if isStock(found.reference) || found.reference == "base" { // the asset base is stored on first use
			continue
		}
		_, err := findStored(ctx, b.host.Images(), found.reference)
		if errors.Is(err, fs.ErrNotExist) {
			found.remote, err = rootfs.FindRemote(ctx, found.reference, rootfs.Options{Platform: b.platform, Login: b.opts.Login, MaxSize: b.opts.Staging.MaxSize})
		}
		if err != nil {
			return s.fail(err)
		}
	}
	return nil
}

// attachBases makes the bases the guest's only tool disks. The guest must not have booted yet.
func (b *build) attachBases(ctx context.Context) error {
	var paths []string
	for _, found := range b.bases {
		identity := found.reference
		if found.remote != nil {
			identity = found.remote.ID()
		}
		found.path = fmt.Sprintf("/bases/%.16x", sha256.Sum256([]byte(identity)))
		paths = append(paths, found.path)
	}
	err := b.guest.Update(ctx, func(spec *host.Spec) {
		spec.Tools = slices.DeleteFunc(spec.Tools, func(tool host.ToolDisk) bool { return !slices.Contains(paths, tool.Path) })
	})
	if err != nil {
		return err
	}
	for name := range b.plan.images() {
		if err := b.attach(ctx, b.bases[name]); err != nil {
			return b.bases[name].firstUse.fail(err)
		}
	}
	return nil
}

func (b *build) attach(ctx context.Context, found *base) error {
	if err := b.addToolDisk(ctx, found); err != nil {
		return err
	}
	digest, err := b.digestAt(ctx, found.path)
	if err != nil {
		return err
	}
	if found.image, err = b.host.Images().Get(ctx, digest); err == nil {
		found.standIn = newStandIn(found.image)
	}
	return err
}

func (b *build) addToolDisk(ctx context.Context, found *base) (err error) {
	image := host.Image{Name: found.reference}
	switch {
	case found.remote != nil:
		if kept, err := b.digestAt(ctx, found.path); err != nil || kept != "" { // the cache has it from the last build
			return err
		}
		image, err = b.pull(ctx, found)
	case isStock(found.reference):
		image, err = b.addStock(ctx, found.reference)
	}
	if err != nil {
		return err
	}
	if image.Name != found.reference {
		defer b.unname(image)
	}
	return b.guest.Update(ctx, func(spec *host.Spec) {
		spec.Tools = slices.DeleteFunc(spec.Tools, func(tool host.ToolDisk) bool { return tool.Path == found.path })
		spec.Tools = append(spec.Tools, host.ToolDisk{Image: image.Name, Path: found.path})
	})
}

// digestAt returns the digest of the guest's tool disk at a path, or "" if it has none there.
func (b *build) digestAt(ctx context.Context, path string) (string, error) {
	info, err := b.guest.Info(ctx)
	for _, tool := range info.Spec.Tools {
		if tool.Path == path {
			return tool.Digest, nil
		}
	}
	return "", err
}
