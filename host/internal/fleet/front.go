//go:build linux

package fleet

import (
	"context"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
)

// A Front gives an HTTP API the parts of a node that it needs. Package e2b documents the methods, in its interface Fleet.
type Front struct {
	*keepers
	node *Node
	dir  string
}

// NewFront returns the front that has a directory of that name on the volume. The node must be open.
// The caller must close the front before the node.
func (n *Node) NewFront(name string) *Front {
	dir := filepath.Join(n.options.Volume, name)
	return &Front{node: n, dir: dir, keepers: &keepers{
		volume: n.volume, dir: filepath.Join(dir, "keepers"), self: n.self, dial: n.options.Dial, waitForVolume: n.waitForVolume,
	}}
}

// frontLockTimeout is longer than any resume or pause should take, since a front holds a lock during those.
const frontLockTimeout = 2 * time.Minute

var errFrontLocked = errkind.Unreachable.Errorf("another node has been making such a change for %v, and may have been stopped; try again", frontLockTimeout)

// Lock takes an exclusive lock on the volume.
func (f *Front) Lock(ctx context.Context, name string) (unlock func(), _ error) {
	if err := f.node.waitForVolume(ctx); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, frontLockTimeout, errFrontLocked)
	defer cancel()
	return f.node.volume.Lock(ctx, filepath.Join(f.dir, name), unix.LOCK_EX)
}

// Replace replaces a file on the volume, unless the node has lost its locks.
func (f *Front) Replace(path string, data []byte) error { return f.node.volume.Replace(path, data) }

// RemoveAll removes a path on the volume, unless the node has lost its locks.
func (f *Front) RemoveAll(path string) error { return f.node.volume.RemoveAll(path) }

// WorkDir returns the node's own directory on the volume.
func (f *Front) WorkDir() string { return f.node.volume.WorkDir() }

// Previewed lists the sessions that have had a preview.
func (f *Front) Previewed(ctx context.Context) (sessionIDs []string, _ error) {
	if err := f.node.waitForVolume(ctx); err != nil {
		return nil, err
	}
	return f.node.engine.Previewed()
}

// FindPreviewed finds one of those by its ID. It finds none whose record is damaged.
func (f *Front) FindPreviewed(ctx context.Context, sessionID string) (project, name string, _ error) {
	if err := f.node.waitForVolume(ctx); err != nil {
		return "", "", err
	}
	project, name, err := f.node.engine.FindPreviewed(sessionID)
	if !state.IsTransient(err) {
		err = nil
	}
	return project, name, err
}
