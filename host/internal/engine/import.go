//go:build linux

package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/waxvm/waxvm/host/internal/archive"
	"github.com/waxvm/waxvm/host/internal/assets"
	"github.com/waxvm/waxvm/host/internal/images"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/rootfs/imagefile"
)

const (
	maxSpecEntry  = 8 << 20
	maxImageEntry = 65 << 30 // the most that package rootfs makes, and its trailer
)

// An arrival is a session that is being imported.
type arrival struct {
	capture
	engine  *Engine
	archive *archive.Reader
	pins    *images.Pins
}

func (e *Engine) importSession(ctx context.Context, name, requestID string, from io.Reader) error {
	sessions := e.store.Sessions
	if err := sessions.CheckFree(name); err != nil {
		return err
	}
	if err := e.checkRoom(0); err != nil {
		return err
	}
	scratch, err := sessions.Scratch()
	if err != nil {
		return err
	}
	defer scratch.Discard()
	a := arrival{capture{dir: scratch}, e, archive.NewReader(from, e.checkRoom), e.store.Images.NewPins()}
	defer e.sweepImages()
	defer a.pins.Release()
	if err := a.read(ctx); err != nil {
		return err
	}
	a.stored.CreateRequest = requestID
	return sessions.Put(name, scratch, a.stored)
}

func (a *arrival) read(ctx context.Context) error {
	entry, err := a.archive.Next()
	if err == nil {
		err = a.readSpec(entry)
	}
	for count := 0; err == nil; count++ {
		if entry, err = a.archive.Next(); err != nil || count == len(a.stored.Digests()) || !slices.Contains(a.stored.Digests(), entry.Name) {
			break
		}
		err = a.readImage(ctx, entry)
	}
	if err == nil {
		err = a.checkImages(ctx)
	}
	if err == nil {
		err = a.extract(entry, diskEntry, a.stored.Disk, a.dir.Disk())
	}
	if err == nil {
		err = a.archive.End()
	}
	if err == nil {
		err = a.dir.CheckDisk()
	}
	return err
}

// extract puts the entry that is due in a new file.
func (a *arrival) extract(entry archive.Entry, name string, limit int64, path string) error {
	if entry.Name != name || entry.Size > limit {
		return errkind.Damaged.Errorf(
			"the export has %q of %d bytes where %s of at most %d is due; export the session again", entry.Name, entry.Size, name, limit)
	}
	return a.archive.Extract(path)
}

// readSpec holds the spec to the same limits as a new session's.
func (a *arrival) readSpec(entry archive.Entry) error {
	if err := a.extract(entry, specEntry, maxSpecEntry, a.dir.SessionFile()); err != nil {
		return err
	}
	exported, err := a.dir.Load()
	if err != nil {
		return err
	}
	if len(exported.Secrets) > maxSecrets || len(exported.Tools) > maxTools || exported.From != "" && protocol.CheckName("snapshot", exported.From) != nil {
		return errkind.Damaged.Errorf("the export's spec is not one that waxvm writes; export the session again")
	}
	a.stored = state.Session{Created: time.Now().UTC(), From: exported.From, ImageDigest: exported.ImageDigest, Tools: exported.Tools}
	if err := a.engine.applySpec(&a.stored, specOf(exported)); err != nil {
		return err
	}
	return a.pins.Digests(a.stored.Digests())
}

func (a *arrival) readImage(ctx context.Context, entry archive.Entry) error {
	digest := entry.Name
	if _, err := a.engine.store.Images.Check(digest); err == nil {
		return a.archive.Skip()
	}
	return a.pins.Build(ctx, func(dst string) error {
		if err := a.extract(entry, digest, maxImageEntry, dst); err != nil {
			return err
		}
		if info, err := a.engine.store.Images.Verify(ctx, dst); err != nil || info.Digest != digest {
			return errors.Join(fmt.Errorf("the export's image %s is damaged; mend it on the old host, and export again", digest), err)
		}
		return nil
	})
}

// checkImages sees that this host has each image by now, in its store or as its asset.
func (a *arrival) checkImages(ctx context.Context) error {
	e, names := a.engine, []string{a.stored.Image}
	if base, _ := imagefile.Read(e.assets.Path(assets.Base)); slices.Contains(a.stored.Digests(), base.Digest) {
		if _, err := a.pins.Asset(ctx, baseImage, e.assets.Path(assets.Base)); err != nil {
			return err
		}
	}
	for _, tool := range a.stored.Tools {
		names = append(names, tool.Image)
	}
	for i, digest := range a.stored.Digests() {
		if _, err := e.store.Images.Check(digest); err != nil {
			return errkind.NotFound.Errorf(
				"the export only names its image %q (%s), which this host lacks; build that here, or export with the images", names[i], digest)
		}
	}
	return e.takeImageDefaults(&a.stored)
}
