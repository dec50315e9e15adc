package treecopy

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"syscall"

	"github.com/waxvm/waxvm/host/internal/guestfs"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const ownerAll, ownerWrite fs.FileMode = 0o700, 0o200

// A directory is an entry whose copy is made in two steps, before and after its contents.
// The copy has its final mode from the start, in case the work is interrupted,
// except that its owner has full access until the end.
type directory struct {
	entry
	created   bool // this copy created the directory in the target
	finalMode fs.FileMode
}

// temporaryMode returns the bits that the owner has only during the copy.
func (d *directory) temporaryMode() fs.FileMode { return ownerAll &^ d.info.Mode().Perm() }

func (d *directory) workingMode() fs.FileMode { return d.info.Mode().Perm() | ownerAll }

// prepareAll prepares directories, whose parents come before their children.
func prepareAll(ctx context.Context, to target, dirs []*directory) error {
	step := func(d *directory) guestfs.Step {
		return guestfs.Step{Kind: pb.BatchKind_BATCH_KIND_MKDIR, Name: d.name, Mode: d.workingMode()}
	}
	return changeAll(ctx, to, dirs, step, func(d *directory, result guestfs.Result) error {
		switch {
		case !result.Done:
			return d.prepare(ctx, to)
		case result.Existing != 0:
			return d.unlock(ctx, to, result.Existing, false)
		}
		return d.unlock(ctx, to, d.workingMode(), true)
	})
}

// finishAll gives directories their final modes and times, children first.
func finishAll(ctx context.Context, to target, dirs []*directory) error {
	dirs = slices.Clone(dirs)
	slices.Reverse(dirs)
	step := func(d *directory) guestfs.Step {
		return guestfs.Step{Kind: pb.BatchKind_BATCH_KIND_CHMOD, Name: d.name, Mode: d.finalMode, Modified: d.info.ModTime()}
	}
	return changeAll(ctx, to, dirs, step, func(d *directory, result guestfs.Result) error {
		if result.Done {
			return nil
		}
		return d.ignoreRefusal(to.setModeAndTime(ctx, d.name, d.finalMode, d.info.ModTime()))
	})
}

// changeAll takes a step for each directory, in batches, and passes the results to complete in order.
//
// A directory that will keep its owner out is never in a batch. Its steps could not be repeated after a lost
// answer: it would seem to have existed before, and its children would be out of reach.
func changeAll(ctx context.Context, to target, dirs []*directory, step func(*directory) guestfs.Step, complete func(*directory, guestfs.Result) error) error {
	for batch := range batches(dirs, func(d *directory) (int64, bool) { return int64(len(d.name)), d.temporaryMode()&^ownerWrite == 0 }) {
		results := make([]guestfs.Result, len(batch))
		if len(batch) > 1 {
			results = to.writeBatch(ctx, stepsFor(batch, step))
		}
		for i, d := range batch {
			if err := complete(d, results[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

// prepare makes the directory in the target, and lets its owner fill it.
func (d *directory) prepare(ctx context.Context, to target) error {
	mode, created, err := to.mkdir(ctx, d.name, d.workingMode())
	if err != nil {
		return err
	}
	return d.unlock(ctx, to, mode, created)
}

// unlock works out the final mode of a directory that now has that mode in the target, and lets its owner fill it.
func (d *directory) unlock(ctx context.Context, to target, mode fs.FileMode, created bool) error {
	temporary := d.temporaryMode()
	d.created = created
	if created {
		d.finalMode = mode &^ temporary
	} else {
		// The source may make an existing directory read-only, but may not lock its owner out.
		d.finalMode = mode &^ (temporary & ownerWrite)
	}
	if mode&temporary == temporary {
		return nil
	}
	return d.ignoreRefusal(to.chmod(ctx, d.name, mode|temporary))
}

// ignoreRefusal drops the error of changing a directory that existed before the copy,
// if that directory belongs to another user or is a read-only mount.
func (d *directory) ignoreRefusal(err error) error {
	if !d.created && (errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS)) {
		return nil
	}
	return err
}
