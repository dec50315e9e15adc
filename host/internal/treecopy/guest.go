package treecopy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/waxvm/waxvm/host/internal/guestfs"
	"github.com/waxvm/waxvm/host/internal/hosterr"
)

// A WakeError means that a copy could not wake one of its sessions.
type WakeError struct {
	Session string
	Err     error
}

func (e *WakeError) Error() string { return "wake " + e.Session + ": " + e.Err.Error() }
func (e *WakeError) Unwrap() error { return e.Err }

// acquire takes a lease on a session for the length of a copy.
func acquire(ctx context.Context, guest guestfs.Client) (*guestfs.Lease, error) {
	lease, err := guest.Lease(ctx)
	if err != nil {
		return nil, &WakeError{Session: guest.Route.Session, Err: hosterr.FromRPC(err)}
	}
	return lease, nil
}

// A guestSource reads from a guest.
type guestSource struct{ *guestfs.Lease }

func (g guestSource) open(ctx context.Context, name string, info fs.FileInfo) (io.ReadSeekCloser, error) {
	return g.NewFile(ctx, name, info), nil
}

func (g guestSource) readBatch(ctx context.Context, steps []guestfs.Step) []guestfs.Result {
	return g.ReadBatch(ctx, steps)
}

func (guestSource) sameFile(a, b fs.FileInfo) bool { return guestfs.SameFile(a, b) }

func (g guestSource) checkIntact(ctx context.Context, top string) error {
	ended, err := g.BootEnded(ctx)
	if err != nil {
		return copyError(top, err)
	}
	if ended {
		return copyError(top, fmt.Errorf("%w: the session's VM ended, and some of the files went with it", hosterr.ErrInterrupted))
	}
	_, err = g.Stat(ctx, top)
	return err
}

// A guestTarget writes to a guest, without waiting for its disk.
type guestTarget struct {
	guest *guestfs.Lease
	top   string

	// batching is held during a batch. Batches that take turns on one CPU cost a quarter more than batches in a row.
	batching sync.Mutex
}

func (g *guestTarget) mkdir(ctx context.Context, name string, perm fs.FileMode) (fs.FileMode, bool, error) {
	name = join(g.top, name)
	err := g.guest.Unsynced().Mkdir(ctx, name, perm)
	if errors.Is(err, hosterr.ErrInterrupted) || errors.Is(err, fs.ErrExist) {
		if info, err := g.guest.Stat(ctx, name); err == nil && info.IsDir() {
			return info.Mode(), false, nil
		}
	}
	return perm, true, err
}

func (g *guestTarget) chmod(ctx context.Context, name string, mode fs.FileMode) error {
	return g.guest.Unsynced().Chmod(ctx, join(g.top, name), mode)
}

func (g *guestTarget) setModeAndTime(ctx context.Context, name string, mode fs.FileMode, modified time.Time) error {
	return g.guest.Unsynced().SetModeAndTime(ctx, join(g.top, name), mode, modified)
}

func (g *guestTarget) write(ctx context.Context, name string, info fs.FileInfo, contents io.Reader) error {
	return g.guest.Unsynced().Write(ctx, join(g.top, name), info, contents)
}

func (g *guestTarget) symlink(ctx context.Context, linkTarget, name string) error {
	return g.guest.Unsynced().Symlink(ctx, linkTarget, join(g.top, name))
}

func (g *guestTarget) writeBatch(ctx context.Context, steps []guestfs.Step) []guestfs.Result {
	steps = slices.Clone(steps)
	for i := range steps {
		steps[i].Name = join(g.top, steps[i].Name)
	}
	g.batching.Lock()
	defer g.batching.Unlock()
	return g.guest.WriteBatch(ctx, steps)
}
