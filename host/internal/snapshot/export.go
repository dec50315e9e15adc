//go:build linux

package snapshot

import (
	"cmp"
	"context"
	"io"
	"os"
	"slices"

	"github.com/waxvm/waxvm/host/internal/archive"
	"github.com/waxvm/waxvm/host/internal/ext4"
	"github.com/waxvm/waxvm/host/internal/session"
	"github.com/waxvm/waxvm/host/internal/sparse"
	"github.com/waxvm/waxvm/host/internal/state"
)

// An export is an archive of the session's record, then any images, each named by its digest, and then the disk.
const (
	recordEntry = "session.json"
	diskEntry   = "disk.img"
)

// An exportFile is an open file of an export. Its contents stay the same if its path is replaced or removed.
type exportFile struct {
	name    string
	file    *os.File
	extents sparse.ExtentFunc
}

// Export writes a sleeping session to w, as the session is now. A writer that stalls does not hold up the session.
func (s *Service) Export(ctx context.Context, source *session.Session, w io.Writer, withImages bool) error {
	var files []exportFile
	defer func() {
		for _, f := range files {
			f.file.Close()
		}
	}()
	// The claim and the pins make the open files count against the quota until the end.
	pins, releaseClaim := s.Store.Images.NewPins(), func() {}
	defer s.Store.SweepImages()
	defer pins.Release()
	defer func() { releaseClaim() }()
	ctx, done, err := source.OpenForExport(ctx, func(dir state.Dir, record state.Session) error {
		claim, err := s.Quota.ClaimExport(record, source.Name())
		if err != nil {
			return err
		}
		releaseClaim = claim.Release
		if err := pins.Digests(record.Digests()); err != nil {
			return err
		}
		files, err = s.openFiles(dir, record, withImages)
		return err
	})
	if err != nil {
		return err
	}
	defer done()
	writer := archive.NewWriter(w)
	for _, f := range files {
		writer.Add(ctx, f.name, f.file, f.extents)
	}
	// A VM may have taken the disk while its last part was read. The archive must then lack its end.
	if err := context.Cause(ctx); err != nil {
		return err
	}
	return writer.Close()
}

// openFiles returns the files of an export, in order. The caller closes them, even after an error.
func (s *Service) openFiles(dir state.Dir, record state.Session, withImages bool) (files []exportFile, err error) {
	open := func(name, path string, extents sparse.ExtentFunc) {
		file, openErr := os.Open(path)
		files = append(files, exportFile{name, file, extents})
		err = cmp.Or(err, openErr)
	}
	open(recordEntry, dir.SessionFile(), sparse.Extents)
	if withImages {
		for _, digest := range slices.Compact(slices.Sorted(slices.Values(record.Digests()))) {
			if _, err := s.Store.CheckImage(digest); err != nil {
				return files, err
			}
			open(digest, s.Store.Images.Path(digest), sparse.Extents)
		}
	}
	open(diskEntry, dir.Disk(), ext4.UsedExtents)
	return files, err
}
