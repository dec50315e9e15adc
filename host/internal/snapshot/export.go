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

// ExportContents say what an export takes, beside the session's record and files.
type ExportContents struct{ Images, Checkpoints bool }

// Export writes a sleeping session to w, as the session is now. A writer that stalls does not hold up the session.
func (s *Service) Export(ctx context.Context, source *session.Session, w io.Writer, with ExportContents) error {
	var (
		files   []exportFile
		record  state.Session
		scratch *state.Dir // if set, has the copy of the disk to export
	)
	defer func() {
		for _, f := range files {
			f.file.Close()
		}
		if scratch != nil {
			scratch.Discard()
		}
	}()
	// The claim and the pins make the open files count against the quota until the end.
	pins, releaseClaim := s.Store.Images.NewPins(), func() {}
	defer s.Store.SweepImages()
	defer pins.Release()
	defer func() { releaseClaim() }()
	reading, done, err := source.OpenForExport(ctx, func(dir state.Dir, stored state.Session) error {
		record = stored
		claim, err := s.Quota.ClaimExport(record, source.Name())
		if err != nil {
			return err
		}
		releaseClaim = claim.Release
		if err := pins.Digests(record.Digests()); err != nil {
			return err
		}
		disk := dir.Disk()
		if record.Volume && !with.Checkpoints {
			if scratch, err = s.copyDisk(ctx, dir); err != nil {
				return err
			}
			disk = scratch.Disk()
		}
		files, err = s.openFiles(dir, record, disk, with.Images)
		return err
	})
	if err != nil {
		return err
	}
	defer done()
	if scratch == nil {
		return writeArchive(reading, w, files)
	}
	done() // the session's own disk is no longer needed
	if err := s.ScratchVMs.DropCheckpoints(ctx, *scratch, record); err != nil {
		return err
	}
	return writeArchive(ctx, w, files)
}

// copyDisk returns a scratch directory that has a copy of a disk. The caller must discard it, even after an error, unless it is nil.
func (s *Service) copyDisk(ctx context.Context, from state.Dir) (*state.Dir, error) {
	scratch, err := s.Store.Sessions.Scratch()
	if err != nil {
		return nil, err
	}
	return &scratch, scratch.CopyDisk(ctx, from, s.Disk.Reserve)
}

func writeArchive(ctx context.Context, w io.Writer, files []exportFile) error {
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
func (s *Service) openFiles(dir state.Dir, record state.Session, disk string, withImages bool) (files []exportFile, err error) {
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
	open(diskEntry, disk, ext4.UsedExtents)
	return files, err
}
