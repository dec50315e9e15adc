package treecopy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/waxvm/waxvm/host/internal/guestfs"
	"github.com/waxvm/waxvm/host/internal/hosterr"
)

// maxUploadAttempts limits how often an upload is tried when the target's VM keeps ending under it.
const maxUploadAttempts = 3

// Upload copies a file or a tree from this machine to a guest.
func Upload(ctx context.Context, to guestfs.Client, sourcePath, targetPath string, options Options) error {
	u := &upload{from: localSource{}, sourcePath: sourcePath, sourceBase: filepath.Base(sourcePath), to: to, targetPath: targetPath, options: options}
	return u.run(ctx)
}

// Between copies a file or a tree from one guest to another, or within one guest.
func Between(ctx context.Context, from, to guestfs.Client, sourcePath, targetPath string, options Options) error {
	lease, err := acquire(ctx, from)
	if err != nil {
		return err
	}
	defer lease.Release()
	u := &upload{from: guestSource{lease}, sourcePath: sourcePath, sourceBase: path.Base(sourcePath), to: to, targetPath: targetPath, options: options}
	return u.run(ctx)
}

// An upload is a copy whose target is a guest.
type upload struct {
	from       source
	sourcePath string
	sourceBase string // the last element of sourcePath
	to         guestfs.Client
	targetPath string
	options    Options

	info         fs.FileInfo // of the source
	resolved     bool        // resolveTarget has succeeded
	contentsOnly bool
}

// run makes the copy. The guest syncs nothing until the end, so if its VM ends meanwhile,
// any part of the copy may be lost. The whole copy then starts again.
func (u *upload) run(ctx context.Context) error {
	info, err := u.from.Stat(ctx, u.sourcePath)
	if err != nil {
		return err
	}
	u.info = info
	for range maxUploadAttempts {
		bootEnded, err := u.attempt(ctx)
		if !bootEnded {
			return err
		}
	}
	return copyError(u.sourcePath, fmt.Errorf("%w: the session's VM keeps ending", hosterr.ErrInterrupted))
}

func (u *upload) attempt(ctx context.Context) (bootEnded bool, err error) {
	lease, err := acquire(ctx, u.to)
	if err != nil {
		return false, err
	}
	defer lease.Release()
	u.to.Route.SessionID = lease.Route.SessionID // a later attempt must reach the same session

	// Only the first attempt resolves the target. A later one could find the directory that the first had made.
	if !u.resolved {
		if err := u.resolveTarget(ctx, lease.Client); err != nil {
			return false, err
		}
		u.resolved = true
	}
	t, err := scan(ctx, u.from, u.sourcePath, u.info, u.options)
	if _, local := u.from.(localSource); err == nil && local && runtime.GOOS == "windows" {
		err = t.guessModes(ctx)
	}
	if err != nil {
		return false, err
	}
	if u.contentsOnly {
		t.omitTop()
	}
	copyErr := t.copyTo(ctx, &guestTarget{guest: lease, top: u.targetPath}, u.options.Progress)
	if copyErr == nil {
		copyErr = lease.Unsynced().Sync(ctx, u.targetPath)
	}
	// A missing path may be a directory that was lost with the VM. No other failure is worth a new attempt.
	if copyErr != nil && !isGone(copyErr) {
		return false, copyErr
	}
	bootEnded, err = lease.BootEnded(ctx)
	return bootEnded, cmp.Or(copyErr, copyError(u.sourcePath, err))
}

// resolveTarget sets targetPath to the path of the copy itself, which is inside targetPath if that is a directory.
func (u *upload) resolveTarget(ctx context.Context, guest guestfs.Client) error {
	existing, err := guest.Stat(ctx, u.targetPath)
	switch {
	case err == nil && existing.IsDir():
		name := nameInDirectory(u.sourceBase)
		u.targetPath = join(u.targetPath, name)
		u.contentsOnly = name == "." && u.info.IsDir()
	case err == nil:
	case !errors.Is(err, syscall.ENOENT), u.targetPath == "":
		return err
	case !u.info.IsDir() && strings.HasSuffix(u.targetPath, "/"): // a file can't go in a directory that is missing
		return err
	}
	return nil
}
