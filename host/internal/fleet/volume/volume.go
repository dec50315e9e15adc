//go:build linux

// Package volume is one node's use of the file system that a fleet shares. It decides which node may change what,
// with nothing but that file system's locks.
//
// A machine that is cut off loses its locks, and may come back with changes that it had begun. Two rules make those fail:
//
//   - Data is written through a file that holds a lock. The volume refuses such a write once the lock is lost.
//   - Every rename and removal goes from or into the node's own directory. Whoever takes a session from a node deletes that directory first.
package volume

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/state"
)

// A Volume is the shared file system as one node has joined it. It is safe for concurrent use.
type Volume struct {
	state.FS
	root, local string
	self        state.Node
	heartbeat   *heartbeat
	owning      cond.KeyedLock // by directory; is held from Own until the session has been given up
	releasing   sync.WaitGroup

	mu     sync.Mutex
	owned  map[string]*ownerFile // by directory
	litter []string              // what RemoveAll has yet to delete
}

var _ state.SharedFS = (*Volume)(nil)

// Join makes a node known on the volume at root. The directory local is on this machine, and is the node's own.
func Join(fsys state.FS, root, local string, self state.Node) (*Volume, error) {
	v := &Volume{FS: fsys, root: root, local: local, self: self, owned: map[string]*ownerFile{}}
	for _, name := range []string{locksDir, state.NodesDir} {
		if err := fsys.Mkdir(filepath.Join(root, name)); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
	}
	// The lock comes first, so that no node takes the directory for a dead one's.
	lock, err := v.lock(context.Background(), v.WorkDir(), unix.LOCK_EX|unix.LOCK_NB)
	if err != nil {
		return nil, err
	}
	if err := fsys.Mkdir(v.WorkDir()); err != nil {
		unlock(lock)
		return nil, err
	}
	v.heartbeat = startHeartbeat(fsys, lock, v.WorkDir())
	return v, nil
}

// Leave gives up the node's place on the volume. The node must have released its sessions.
func (v *Volume) Leave() {
	v.releasing.Wait()
	v.heartbeat.stop()
	_ = v.FS.RemoveAll(v.WorkDir()) // if this fails, another node deletes it
	unlock(v.heartbeat.lock)
}

// WorkDir implements [state.SharedFS].
func (v *Volume) WorkDir() string { return v.workDirOf(v.self.ID) }

func (v *Volume) workDirOf(id string) string { return filepath.Join(v.root, state.NodesDir, id) }

// LocalDir implements [state.SharedFS].
func (v *Volume) LocalDir() string { return v.local }

// Local implements [state.SharedFS].
func (v *Volume) Local(path string) string {
	if !isWithin(path, v.root) {
		return path
	}
	return v.local + strings.TrimPrefix(path, v.root)
}

func isWithin(path, dir string) bool { return strings.HasPrefix(path, dir+"/") }

// isShared reports whether a path is on the volume, and is not this node's alone.
func (v *Volume) isShared(path string) bool {
	return isWithin(path, v.root) && !isWithin(path, v.WorkDir())
}

func (v *Volume) temporaryPath() string { return filepath.Join(v.WorkDir(), rand.Text()) }

// Replace implements [state.FS].
func (v *Volume) Replace(path string, data []byte) error {
	if !v.isShared(path) {
		return v.FS.Replace(path, data)
	}
	draft := v.temporaryPath()
	err := v.FS.WriteFile(draft, data)
	if err == nil {
		err = v.Sync(draft)
	}
	if err == nil {
		err = v.FS.Rename(draft, path)
	}
	if err != nil {
		_ = v.FS.RemoveAll(draft)
		return v.explain(err)
	}
	return v.Sync(filepath.Dir(path))
}

// WriteFile implements [state.FS].
func (v *Volume) WriteFile(path string, data []byte) error {
	if err := context.Cause(v.Lost()); err != nil && v.isShared(path) {
		return err
	}
	return v.FS.WriteFile(path, data)
}

// Rename implements [state.FS].
func (v *Volume) Rename(from, to string) error {
	if err := context.Cause(v.Lost()); err != nil {
		return err
	}
	if v.isShared(from) && v.isShared(to) {
		return v.renameShared(from, to)
	}
	return v.explain(v.FS.Rename(from, to))
}

// renameShared moves a file by way of the node's own directory. If the node dies midway, the file has both names.
func (v *Volume) renameShared(from, to string) error {
	link := v.temporaryPath()
	if err := v.Link(from, link); err != nil {
		return v.explain(err)
	}
	defer func() { _ = v.RemoveAll(link) }() // a rename does nothing if both names are of one file
	if err := v.Rename(link, to); err != nil {
		return err
	}
	return v.RemoveAll(from)
}

// RemoveAll implements [state.FS].
func (v *Volume) RemoveAll(path string) error {
	if v.isShared(path) {
		trash := v.temporaryPath()
		if err := v.Rename(path, trash); errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		path = trash
	}
	err := v.FS.RemoveAll(path)
	if err != nil && isWithin(path, v.WorkDir()) { // NFS keeps a file for as long as this machine has it open
		v.mu.Lock()
		defer v.mu.Unlock()
		v.litter = append(v.litter, path)
		return nil
	}
	return err
}

// explain replaces the error for a missing file, if the reason is that another node has deleted this one's directory.
func (v *Volume) explain(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		if lost := v.heartbeat.checkDir(); lost != nil {
			return lost
		}
	}
	return err
}

// Nodes returns the IDs of the nodes that have joined the volume, and whose directories have not been deleted since.
func (v *Volume) Nodes() (ids []string, _ error) {
	entries, err := v.ReadDir(filepath.Join(v.root, state.NodesDir))
	for _, entry := range entries {
		ids = append(ids, entry.Name())
	}
	return ids, err
}

// Tidy deletes what this node could not delete earlier.
func (v *Volume) Tidy() {
	v.mu.Lock()
	litter := v.litter
	v.litter = nil
	v.mu.Unlock()
	for _, path := range litter {
		_ = v.RemoveAll(path) // if this fails, the path is litter again
	}
}

// RemoveIfDead deletes the directory of a node that no longer has its locks, with all of its unfinished work.
func (v *Volume) RemoveIfDead(id string) error {
	unlock, err := v.Lock(context.Background(), v.workDirOf(id), unix.LOCK_SH|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil
	} else if err != nil {
		return err
	}
	defer unlock()
	return v.fence(id)
}

// fence deletes a node's directory, after which none of that node's renames or removals can take effect.
func (v *Volume) fence(id string) error {
	if !isNodeID(id) {
		return fmt.Errorf("%.80q is not the ID of a node", id)
	}
	return v.FS.RemoveAll(v.workDirOf(id))
}

func isNodeID(id string) bool {
	return filepath.IsLocal(id) && filepath.Base(id) == id && id != "." && !strings.ContainsRune(id, 0)
}
