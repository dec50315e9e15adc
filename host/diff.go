package host

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"

	"github.com/waxvm/waxvm/host/internal/diffstream"
	"github.com/waxvm/waxvm/host/internal/gitpatch"
	"github.com/waxvm/waxvm/host/internal/guestfs"
	"github.com/waxvm/waxvm/host/internal/treecopy"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// DiffOptions choose what [Session.Diff] and [Session.WritePatch] compare.
// The zero value compares all files, before and after the latest call that changed any.
type DiffOptions struct {
	// ID names a call, a turn or an undo. Empty means the latest that changed any files.
	ID string
	// Since compares the files before that call with the files as they are now, instead of as the call left them.
	// A call that is still running is always compared in this way.
	Since bool
	// Dir limits the comparison to a directory, and paths are then relative to it. Empty means "/".
	// A relative Dir starts from the session's directory.
	Dir string
	// GitIgnore leaves out the paths that git ignores, as [CopyOptions.GitIgnore] would in a download now.
	// A rename is left out only if git ignores both of its paths.
	GitIgnore bool

	// Span, if not nil, is filled in before the first change is reported, and also if there is no change.
	Span *DiffSpan
}

// A DiffSpan says what a diff compares. Its text comes from the guest, so escape it before you show it.
type DiffSpan struct {
	ID  string // the call before which the comparison starts
	Dir string // the absolute directory to which paths are relative, with its links followed

	// Overlapped reports that another call ran meanwhile, so some changes may be its work. It is false with Since.
	Overlapped bool
}

// A ChangeKind says what happened to a path.
type ChangeKind string

// The kinds of change.
const (
	Added   ChangeKind = "added"
	Changed ChangeKind = "changed" // in its contents, type, mode, owner, target or extended attributes
	Removed ChangeKind = "removed"
	Renamed ChangeKind = "renamed" // and perhaps changed too
)

// A Change is a path that differs between two moments. A file's times and its number of hard links make no difference.
type Change struct {
	Kind     ChangeKind
	Path     string       // New.Path, or Old.Path if the path was removed
	Old, New *FileVersion // Old is nil if the path was added, and New is nil if it was removed

	ContentsDiffer bool // both versions are regular files, and their bytes differ
	XattrsDiffer   bool // there are two versions, and their extended attributes differ
}

// A FileVersion is a file of any type, at one moment. The tenant chooses its Path and Target, which may hold any byte
// but NUL, so escape them before you show them.
type FileVersion struct {
	Path     string // clean, and relative to [DiffSpan.Dir], which is itself "."
	Mode     fs.FileMode
	UID, GID int
	Size     int64  // for a regular file
	Target   string // for a symbolic link
}

// Diff yields the paths that a call changed, in a session with [Spec.Checkpoints]. A directory comes just before what is
// in it, and its entries come in order of name. Each entry of a directory that was added, removed or renamed is listed.
//
// An error ends the sequence. It is [fs.ErrInvalid] if the session keeps no checkpoints, and [fs.ErrNotExist] if the call
// is unknown or its checkpoint has been dropped. It is [ErrInterrupted] if the connection is lost after the first change.
func (s *Session) Diff(ctx context.Context, options DiffOptions) iter.Seq2[Change, error] {
	return func(yield func(Change, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := s.openDiff(ctx, options, false)
		for err == nil {
			var d *pb.Difference
			if d, err = stream.Next(); errors.Is(err, io.EOF) || err == nil && !yield(changeOf(d), nil) {
				return
			}
		}
		yield(Change{}, fail("diff", s.name, err))
	}
}

// WritePatch writes the changes that [Session.Diff] would list as a patch for `git apply`, with binary files.
// Applied to a copy of the old directory, the patch gives the new one. If nothing changed, it is empty.
//
// Whatever the guest sends, the patch names no path outside the directory, and none in ".git".
// It leaves out what git can't hold: empty directories, special files, owners, extended attributes, and all of a mode but
// whether the owner may execute a file. It holds the tenant's bytes as they are, so don't write it to a terminal.
//
// The errors are those of Diff, and [ErrExhausted] if a changed file has over 64 MiB, the patch over a million paths,
// or the changed files that it leaves out over 4 GiB.
// A patch that an error has cut short ends in a line that makes `git apply` refuse all of it.
func (s *Session) WritePatch(ctx context.Context, w io.Writer, options DiffOptions) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := s.openDiff(ctx, options, true)
	if err == nil {
		err = gitpatch.Write(w, stream)
	}
	return fail("make a patch of", s.name, err)
}

// openDiff starts a diff, which lasts until ctx ends.
func (s *Session) openDiff(ctx context.Context, options DiffOptions, contents bool) (*diffstream.Stream, error) {
	request := &pb.DiffRequest{Id: []byte(options.ID), Since: options.Since, Dir: []byte(options.Dir), Contents: contents}
	stream, err := diffstream.Open(ctx, pb.NewCheckpointServiceClient(s.route()), request)
	if err != nil {
		return nil, err
	}
	span := DiffSpan{ID: string(stream.Span.GetId()), Dir: string(stream.Span.GetDir()), Overlapped: stream.Span.GetOverlapped()}
	if options.Span != nil {
		*options.Span = span
	}
	if options.GitIgnore {
		ignorer, err := treecopy.NewIgnorer(ctx, s.Privileged().files(), span.Dir)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, ignorer.Close)
		stream.Skip = func(d *pb.Difference) (bool, error) {
			for _, v := range []*FileVersion{versionOf(d.GetNew()), versionOf(d.GetOld())} {
				if v == nil {
					continue
				}
				if ignored, err := ignorer.Ignores(ctx, v.Path, v.Mode.IsDir()); !ignored {
					return false, err
				}
			}
			return true, nil
		}
	}
	return stream, nil
}

func changeOf(d *pb.Difference) Change {
	c := Change{Path: diffstream.Path(d), Old: versionOf(d.GetOld()), New: versionOf(d.GetNew())}
	switch {
	case c.Old == nil:
		c.Kind = Added
	case c.New == nil:
		c.Kind = Removed
	default:
		c.Kind = Changed
		if c.Old.Path != c.New.Path {
			c.Kind = Renamed
		}
		c.ContentsDiffer = d.GetContentsDiffer() && c.Old.Mode.IsRegular() && c.New.Mode.IsRegular()
		c.XattrsDiffer = d.GetAttributesDiffer()
	}
	return c
}

func versionOf(v *pb.FileVersion) *FileVersion {
	if v == nil {
		return nil
	}
	return &FileVersion{
		Path:   string(v.GetPath()),
		Mode:   guestfs.FileMode(v.GetMode()),
		UID:    int(v.GetUid()),
		GID:    int(v.GetGid()),
		Size:   diffstream.Size(v),
		Target: string(v.GetTarget()),
	}
}
