//go:build linux

package state

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
)

// scratchPrefix marks a directory that is being created or removed. No valid name starts with it.
const scratchPrefix = ".scratch-"

// A Collection is the directory of all sessions, of all snapshots, or of all projects. Each entry appears and
// disappears in one rename, so a crash never leaves half of one.
type Collection struct {
	fs       FS
	path     string
	noun     string          // "session", "snapshot" or "project"
	attempts *cond.KeyedLock // by request ID, so that the attempts of each request run one at a time
}

func collectionsIn(fsys FS, dir string) (sessions, snapshots Collection) {
	attempts := new(cond.KeyedLock)
	sessions = Collection{fsys, filepath.Join(dir, "sessions"), "session", attempts}
	snapshots = Collection{fsys, filepath.Join(dir, "snapshots"), "snapshot", attempts}
	return sessions, snapshots
}

// recover creates the collection if it is missing, and removes the unfinished work of a host that crashed.
func (c Collection) recover() error {
	if err := ensureDir(c.fs, c.path); err != nil {
		return err
	}
	entries, err := c.fs.ReadDir(c.path)
	for _, entry := range entries {
		switch name := entry.Name(); {
		case strings.HasPrefix(name, scratchPrefix):
			c.Dir(name).Discard()
		case strings.HasPrefix(name, batchPrefix):
			err = errors.Join(err, c.recoverIfAbandoned(filepath.Join(c.path, name)))
		}
	}
	return err
}

// Dir returns the directory for a valid name, whether it exists or not.
func (c Collection) Dir(name string) Dir { return Dir{c.fs, filepath.Join(c.path, name)} }

// Names lists the entries in order.
func (c Collection) Names() ([]string, error) {
	entries, err := c.fs.ReadDir(c.path)
	var names []string
	for _, entry := range entries {
		if entry.IsDir() && protocol.CheckName(c.noun, entry.Name()) == nil {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

// CheckFree returns an error unless a name is valid and not taken.
func (c Collection) CheckFree(name string) error {
	if err := protocol.CheckName(c.noun, name); err != nil {
		return err
	}
	exists, err := c.Dir(name).Exists()
	if exists {
		return c.errTaken(name)
	}
	return err
}

func (c Collection) errTaken(name string) error {
	return errkind.Exists.Errorf("the %s %s exists; use it, or remove it first", c.noun, name)
}

// Scratch makes an empty directory in which to assemble an entry. The caller must Discard it, even after Put.
func (c Collection) Scratch() (Dir, error) {
	scratch := Dir{c.fs, c.scratchPath()}
	return scratch, c.fs.Mkdir(scratch.path)
}

func (c Collection) scratchPath() string {
	parent := c.path
	if shared, ok := c.fs.(SharedFS); ok {
		parent = shared.WorkDir()
	}
	return filepath.Join(parent, scratchPrefix+rand.Text())
}

// Discard deletes a scratch directory. If that fails, the next Open deletes it.
func (d Dir) Discard() { _ = d.fs.RemoveAll(d.path) }

// Put turns a scratch directory that has a disk into an entry. It stores the record with a new ID and the current time.
func (c Collection) Put(name string, scratch Dir, record Session) error {
	record.ID = NewID()
	record.Created = time.Now().UTC()
	if err := errors.Join(c.fs.Sync(scratch.Disk()), scratch.Save(record)); err != nil {
		return err
	}
	return c.name(scratch, name)
}

// name turns a scratch directory whose contents are flushed into an entry.
func (c Collection) name(scratch Dir, name string) error {
	if err := c.fs.Rename(scratch.path, c.Dir(name).path); errors.Is(err, fs.ErrExist) {
		return c.errTaken(name)
	} else if err != nil {
		return err
	}
	return c.fs.Sync(c.path)
}

// Hold prevents any process from removing an entry, until release is called.
func (c Collection) Hold(name string) (release func(), _ error) { return c.lock(name, unix.LOCK_SH) }

func (c Collection) lock(name string, how int) (release func(), _ error) {
	if err := protocol.CheckName(c.noun, name); err != nil {
		return nil, err
	}
	if shared, ok := c.fs.(SharedFS); ok {
		return c.lockShared(shared, name, how)
	}
	path := c.Dir(name).path
	for {
		lock, err := lockFile(c.fs, path, os.O_RDONLY|unix.O_DIRECTORY, how)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, c.errMissing(name)
		} else if err != nil {
			return nil, err
		}
		locked, _ := lock.Stat()
		if named, _ := c.fs.Stat(path); os.SameFile(locked, named) {
			return func() { _ = unlock(lock) }, nil
		}
		_ = unlock(lock) // the entry was removed while we waited
	}
}

// lockShared is lock on a fleet's volume, where a lock on a directory would hold only on one machine.
func (c Collection) lockShared(shared SharedFS, name string, how int) (release func(), _ error) {
	release, err := lockBriefly(shared, c.Dir(name).path, how)
	if err != nil {
		return nil, err
	}
	if exists, err := c.Dir(name).Exists(); !exists {
		release()
		return nil, cmp.Or(err, c.errMissing(name))
	}
	return release, nil
}

func (c Collection) errMissing(name string) error {
	return errkind.NotFound.Errorf("there is no %s %s; check the name, or create it", c.noun, name)
}

// Remove deletes an entry, and needs no free space to do so. If id is not empty, the entry must have that ID.
// Remove reports whether the entry is gone. The entry can be gone even if Remove returns an error.
func (c Collection) Remove(name, id string) (gone bool, _ error) {
	release, err := c.lock(name, unix.LOCK_EX)
	if err != nil {
		return false, err
	}
	defer release()
	if id != "" {
		record, err := c.Dir(name).Load()
		if IsTransient(err) {
			return false, err
		}
		if err == nil && record.ID != id {
			return false, errkind.NotFound.Errorf("the %s %s has been removed, and another has its name now", c.noun, name)
		}
	}
	scratch := c.scratchPath()
	if err := c.fs.Rename(c.Dir(name).path, scratch); err != nil {
		return false, err
	}
	return true, errors.Join(c.fs.Sync(c.path), c.fs.RemoveAll(scratch))
}
