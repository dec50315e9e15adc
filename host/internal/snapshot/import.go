//go:build linux

package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/waxvm/waxvm/host/internal/archive"
	"github.com/waxvm/waxvm/host/internal/images"
	"github.com/waxvm/waxvm/host/internal/quota"
	"github.com/waxvm/waxvm/host/internal/spec"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
)

const maxRecordSize = 8 << 20

// Import makes a sleeping session of what Export wrote. It trusts nothing that it reads.
func (s *Service) Import(ctx context.Context, by spec.Author, name string, r io.Reader, requestID string) error {
	sessions := s.Store.Sessions
	return sessions.CreateOnce(ctx, name, requestID, func() error {
		if err := cmp.Or(sessions.CheckFree(name), s.Disk.Check(0)); err != nil {
			return err
		}
		scratch, err := sessions.Scratch()
		if err != nil {
			return err
		}
		defer scratch.Discard()
		pins := s.Store.Images.NewPins()
		defer s.Store.SweepImages()
		defer pins.Release()
		i := importer{Service: s, archive: archive.NewReader(r, s.Disk.Check), pins: pins, scratch: scratch}
		if err := i.readRecord(ctx, by); err != nil {
			return err
		}
		claim, err := s.Quota.ClaimSessions(i.record, name)
		if err != nil {
			return err
		}
		defer claim.Release()
		if err := i.readFiles(ctx); err != nil {
			return err
		}
		if err := claim.Resize(quota.SessionSize(i.record)); err != nil { // the image may have supplied the memory
			return err
		}
		i.record.CreateRequest = requestID
		return sessions.Put(name, scratch, i.record)
	})
}

// An importer unpacks one export into a scratch directory, and its images into the store.
type importer struct {
	*Service
	archive *archive.Reader
	pins    *images.Pins
	scratch state.Dir
	record  state.Session
}

// readFiles reads all that follows the record.
func (i *importer) readFiles(ctx context.Context) error {
	entry, err := i.readImages(ctx)
	if err != nil {
		return err
	}
	if err := i.checkImages(); err != nil {
		return err
	}
	if err := i.extract(entry, diskEntry, i.record.Disk, i.scratch.Disk()); err != nil {
		return err
	}
	return cmp.Or(i.archive.End(), i.scratch.CheckDisk())
}

// extract puts an entry in a new file, if it has the expected name and is within a limit on its size.
func (i *importer) extract(entry archive.Entry, name string, limit int64, path string) error {
	if entry.Name != name || entry.Size > limit {
		return errkind.Damaged.Errorf(
			"the export has %q of %d bytes where %s of at most %d is due; export the session again", entry.Name, entry.Size, name, limit)
	}
	return i.archive.Extract(path)
}

func (i *importer) readRecord(ctx context.Context, by spec.Author) error {
	entry, err := i.archive.Next()
	if err != nil {
		return err
	}
	if err := i.extract(entry, recordEntry, maxRecordSize, i.scratch.SessionFile()); err != nil {
		return err
	}
	exported, err := i.scratch.Load()
	if err != nil {
		return err
	}
	if i.record, err = i.Specs.ForImport(by, exported); err != nil {
		return err
	}
	return cmp.Or(i.pins.Digests(i.record.Digests()), i.Specs.PinBaseIfUsed(ctx, i.pins, i.record))
}

// readImages stores the images that follow the record, and returns the entry after them.
func (i *importer) readImages(ctx context.Context) (archive.Entry, error) {
	digests := i.record.Digests()
	for range digests {
		entry, err := i.archive.Next()
		if err != nil || !slices.Contains(digests, entry.Name) {
			return entry, err
		}
		if err := i.readImage(ctx, entry); err != nil {
			return entry, err
		}
	}
	return i.archive.Next()
}

func (i *importer) readImage(ctx context.Context, entry archive.Entry) error {
	digest := entry.Name
	if _, err := i.Store.Images.Check(digest); err == nil {
		return i.archive.Skip()
	}
	claim, err := i.Quota.ClaimImage(min(entry.Size, images.MaxSize))
	if err != nil {
		return err
	}
	defer claim.Release()
	return i.pins.Build(ctx, func(dst string) error {
		if err := i.extract(entry, digest, images.MaxSize, dst); err != nil {
			return err
		}
		if info, err := i.Store.Images.Verify(ctx, dst); err != nil || info.Digest != digest {
			return errors.Join(fmt.Errorf("the export's image %s is damaged; repair it on the old host, and export again", digest), err)
		}
		return nil
	})
}

// checkImages makes sure that this host now has each of the session's images, and completes the record from them.
func (i *importer) checkImages() error {
	names := []string{i.record.Image}
	for _, tool := range i.record.Tools {
		names = append(names, tool.Image)
	}
	for n, digest := range i.record.Digests() {
		if _, err := i.Store.Images.Check(digest); err != nil {
			return errkind.NotFound.Errorf(
				"the export only names its image %q (%s), which this host lacks; build that here, or export with the images", names[n], digest)
		}
	}
	return i.Specs.ApplyImageDefaults(&i.record)
}
