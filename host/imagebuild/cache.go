package imagebuild

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/waxvm/waxvm/host"
)

const (
	builderRecipe = "stock:builder"

	defaultCPUs   = 2
	defaultMemory = 2 << 30
	defaultDisk   = 20 << 30
)

// CacheSnapshot returns the name of the snapshot that holds the cache of a name. The snapshot is the disk of the last
// guest that built with that cache. Removing it is always safe.
func CacheSnapshot(name string) string {
	const prefix, maxName = "build-cache.", 63
	if len(prefix+name) > maxName {
		return fmt.Sprintf("%s%.40s-%.4x", prefix, name, sha256.Sum256([]byte(name)))
	}
	return prefix + name
}

// createGuest creates the session that builds, from the cache if that is of the same builder. It does not boot it.
func (b *build) createGuest(ctx context.Context) error {
	asked := b.opts.Guest
	spec := host.Spec{
		CPUs: cmp.Or(asked.CPUs, defaultCPUs), Memory: cmp.Or(asked.Memory, defaultMemory), Disk: cmp.Or(asked.Disk, defaultDisk),
		Allow: asked.Allow, Secrets: asked.Secrets, ConnectTo: asked.ConnectTo, UpstreamCA: asked.UpstreamCA,
		IdleTimeout: time.Hour, // a sleep between two calls would undo the guest's mounts
	}
	builder, err := b.addStock(ctx, builderRecipe)
	if err != nil {
		return err
	}
	defer b.unname(builder)
	cache, err := b.host.Snapshot(ctx, b.snapshot)
	if err == nil && !b.opts.NoCache && cache.Spec.ImageDigest == builder.Digest {
		cached := spec
		cached.From, cached.Disk = cache.Name, max(spec.Disk, cache.Spec.Disk)
		if b.guest, err = b.host.CreateThrowaway(ctx, cached); !errors.Is(err, fs.ErrNotExist) { // another build may be replacing it
			return err
		}
	}
	spec.Image = builder.Name
	b.guest, err = b.host.CreateThrowaway(ctx, spec)
	return err
}

// saveCache replaces the cache with the steps that this build has completed. A failure costs only time, so it is only logged.
//
// Keeping no older step bounds the cache. It also keeps it right: Buildah 1.39 would reuse an older result of
// RUN --mount=from=STAGE whenever STAGE came from the cache, even if that result was made from another version of STAGE.
func (b *build) saveCache(ctx context.Context) {
	if err := b.replaceCache(ctx); err != nil && ctx.Err() == nil {
		b.log.printf("the next build may repeat steps, since the cache was not saved: %v", err)
	}
}

func (b *build) replaceCache(ctx context.Context) error {
	if err := b.script(ctx, "finish", b.usedImages()...); err != nil {
		return err
	}
	// A snapshot would keep the secrets' values, and pass the egress policy on to the next build.
	err := b.guest.Update(ctx, func(spec *host.Spec) { spec.Allow, spec.Secrets, spec.ConnectTo, spec.UpstreamCA = nil, nil, nil, nil })
	if err != nil {
		return err
	}
	if err := b.host.RemoveSnapshot(ctx, b.snapshot); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := b.guest.Snapshot(ctx, b.snapshot, host.SnapshotOptions{}); !errors.Is(err, fs.ErrExist) { // another build was quicker
		return err
	}
	return nil
}
