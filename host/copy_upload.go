package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Upload copies a file or a tree from this machine to the guest, and returns once it is on disk there.
//
// As with cp -r, the copy goes inside target if that is a directory, and otherwise becomes target; a source
// that ends in "/." stands for its contents. A link is followed if it is the source, and copied as a link
// if it is under it. Files and new directories get their source's permission bits and modification time, but
// no setuid, setgid or sticky bit. Blocks of zeros become holes. An entry that is removed during the copy is skipped.
// Each file is replaced in one step, and a copy that fails keeps those that it had finished.
// A tree can be 256 directories deep and have a million entries.
func (s *Session) Upload(ctx context.Context, source, target string, options CopyOptions) error {
	return s.copyIn(ctx, localTree{}, source, filepath.Base(source), target, options)
}

// CopyFrom is [Session.Upload] for a source in a session, which may be s itself. Nothing is stored on this machine.
func (s *Session) CopyFrom(ctx context.Context, from *Session, source, target string, options CopyOptions) error {
	return from.hold(ctx, func(ctx context.Context, boot string) error {
		return s.copyIn(ctx, guestSource{from, boot}, source, path.Base(source), target, options)
	})
}

// copyIn copies source, whose last element is base, into the guest.
func (s *Session) copyIn(ctx context.Context, from treeSource, source, base, target string, options CopyOptions) error {
	info, err := from.stat(ctx, source)
	if err != nil {
		return err
	}
	onlyContents := false
	switch existing, err := s.Stat(ctx, target); {
	case err == nil && existing.IsDir():
		target, onlyContents = under(target, nameInside(base)), nameInside(base) == "." && info.IsDir()
	case err != nil && (!errors.Is(err, syscall.ENOENT) || target == "" || !info.IsDir() && strings.HasSuffix(target, "/")):
		return err
	}
	// Nothing is synced until the end. So if the VM ends meanwhile, some of the copy may be lost,
	// even the directories that the rest was to go in, and it starts again.
	for range 3 {
		ended := false
		err := s.hold(ctx, func(ctx context.Context, boot string) error {
			c := &treeCopy{source: from, top: source, report: options.Progress}
			if err := c.scan(ctx, ".", info, 0); err != nil {
				return err
			}
			if onlyContents {
				c.onlyContents()
			}
			failure := guestTree{s, target}.fill(ctx, c)
			if failure == nil || isGone(failure) {
				ended, err = s.bootEnded(ctx, boot)
			}
			return cmp.Or(failure, pathError("copy", source, err))
		})
		if !ended {
			return err
		}
	}
	return pathError("copy", source, fmt.Errorf("%w: the session's VM keeps ending", ErrInterrupted))
}

// localTree is the source of an upload.
type localTree struct{}

func (localTree) stat(_ context.Context, name string) (fs.FileInfo, error) { return os.Stat(name) }

func (localTree) checkLoss(_ context.Context, top string) error {
	_, err := os.Stat(top)
	return err
}

func (localTree) readDir(ctx context.Context, name string) ([]fs.DirEntry, error) {
	if err := ctx.Err(); err != nil {
		return nil, pathError("readdir", name, err)
	}
	return os.ReadDir(name)
}

func (localTree) readlink(_ context.Context, name string) (string, error) { return os.Readlink(name) }

func (localTree) open(_ context.Context, name string, _ fs.FileInfo) (io.ReadSeekCloser, error) {
	return os.Open(name)
}

// guestTree is the target of an upload.
type guestTree struct {
	session *Session
	top     string
}

// fill makes the copy, and waits for the guest's disk.
func (g guestTree) fill(ctx context.Context, c *treeCopy) error {
	if err := c.copyTo(ctx, g); err != nil {
		return err
	}
	return pathError("sync", g.top, g.session.change(ctx, g.top, &pb.ChangeRequest{Kind: pb.ChangeKind_CHANGE_KIND_SYNC}))
}

func (g guestTree) mkdir(ctx context.Context, name string, perm fs.FileMode) (fs.FileMode, bool, error) {
	name = under(g.top, name)
	err := pathError("mkdir", name, g.session.change(ctx, name, &pb.ChangeRequest{
		Kind: pb.ChangeKind_CHANGE_KIND_MKDIR, Mode: uint32(perm), NoUmask: true, NoSync: true,
	}))
	if errors.Is(err, ErrInterrupted) || errors.Is(err, fs.ErrExist) {
		if info, statErr := g.session.Stat(ctx, name); statErr == nil && info.IsDir() {
			return info.Mode(), false, nil
		}
	}
	return perm, true, err
}

func (g guestTree) chmod(ctx context.Context, name string, mode fs.FileMode) error {
	return g.setAttributes(ctx, name, mode, nil)
}

func (g guestTree) write(ctx context.Context, name string, info fs.FileInfo, contents io.Reader) error {
	name = under(g.top, name)
	return pathError("write", name, g.session.write(ctx, &pb.WriteTarget{
		File: g.session.ref(name), Mode: uint32(info.Mode().Perm()), Modified: timestamppb.New(info.ModTime()), NoSync: true, Sparse: true,
	}, contents))
}

func (g guestTree) symlink(ctx context.Context, target, name string) error {
	name = under(g.top, name)
	return linkError("symlink", target, name, g.session.change(ctx, name, &pb.ChangeRequest{
		Kind: pb.ChangeKind_CHANGE_KIND_REPLACE_SYMLINK, Other: refPath(target), NoSync: true,
	}))
}

func (g guestTree) finishDir(ctx context.Context, name string, mode fs.FileMode, modified time.Time) error {
	return g.setAttributes(ctx, name, mode, timestamppb.New(modified))
}

func (g guestTree) setAttributes(ctx context.Context, name string, mode fs.FileMode, modified *timestamppb.Timestamp) error {
	name = under(g.top, name)
	return pathError("chmod", name, g.session.change(ctx, name, &pb.ChangeRequest{
		Kind: pb.ChangeKind_CHANGE_KIND_CHMOD, Mode: linuxMode(mode), Modified: modified, NoSync: true,
	}))
}
