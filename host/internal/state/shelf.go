//go:build linux

package state

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/durable"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
)

// scratchPrefix marks a directory that is being made or removed. No name starts with it.
const scratchPrefix = ".scratch-"

// A Shelf is a directory of sessions or of snapshots, each of which comes and goes whole.
type Shelf struct {
	path string
	what string // "session" or "snapshot"
}

func shelvesIn(dir string) (sessions, snapshots Shelf) {
	return Shelf{filepath.Join(dir, "sessions"), "session"}, Shelf{filepath.Join(dir, "snapshots"), "snapshot"}
}

// prepare makes the shelf, and finishes what a crash has cut short.
func (s Shelf) prepare() error {
	entries, _ := os.ReadDir(s.path)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), scratchPrefix) {
			s.Dir(entry.Name()).Discard()
		} else if strings.HasPrefix(entry.Name(), batchPrefix) {
			if err := s.undoBatch(filepath.Join(s.path, entry.Name())); err != nil {
				return err
			}
		}
	}
	return os.MkdirAll(s.path, 0o700)
}

// Dir returns the directory for a valid name, whether it exists or not.
func (s Shelf) Dir(name string) Dir { return Dir(filepath.Join(s.path, name)) }

// Names lists the shelf in order.
func (s Shelf) Names() ([]string, error) {
	entries, err := os.ReadDir(s.path)
	var names []string
	for _, entry := range entries {
		if entry.IsDir() && protocol.CheckName(s.what, entry.Name()) == nil {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

// CheckFree returns an error unless a name is valid and nothing has it.
func (s Shelf) CheckFree(name string) error {
	if err := protocol.CheckName(s.what, name); err != nil || !s.Dir(name).Exists() {
		return err
	}
	return s.errTaken(name)
}

func (s Shelf) errTaken(name string) error {
	return errkind.Exists.Errorf("the %s %s exists; use it, or remove it first", s.what, name)
}

// Scratch makes an empty directory without a name. The caller must Discard it, even after Put.
func (s Shelf) Scratch() (Dir, error) {
	scratch := s.Dir(scratchPrefix + rand.Text())
	return scratch, os.Mkdir(string(scratch), 0o700)
}

// Discard deletes a scratch directory. If it can't, the next Open does.
func (d Dir) Discard() { _ = os.RemoveAll(string(d)) }

// Put gives a name to a scratch directory that has a disk.
func (s Shelf) Put(name string, scratch Dir, record Session) error {
	if err := errors.Join(durable.Sync(scratch.Disk()), scratch.Save(record)); err != nil {
		return err
	}
	if err := os.Rename(string(scratch), string(s.Dir(name))); errors.Is(err, fs.ErrExist) {
		return s.errTaken(name)
	} else if err != nil {
		return err
	}
	return durable.Sync(s.path)
}

// MadeBy reports whether a name belongs to what the request with an id has made.
func (s Shelf) MadeBy(name, requestID string) bool {
	if requestID == "" || protocol.CheckName(s.what, name) != nil {
		return false
	}
	record, _ := s.Dir(name).Load()
	return record.CreateRequest == requestID
}

// Hold keeps what has a name from being removed, by any process, until release is called.
func (s Shelf) Hold(name string) (release func(), _ error) { return s.lock(name, unix.LOCK_SH) }

func (s Shelf) lock(name string, how int) (release func(), _ error) {
	if err := protocol.CheckName(s.what, name); err != nil {
		return nil, err
	}
	for {
		lock, err := lockFile(string(s.Dir(name)), os.O_RDONLY|unix.O_DIRECTORY, how)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, errkind.NotFound.Errorf("there is no %s %s; check the name, or create it", s.what, name)
		} else if err != nil {
			return nil, err
		}
		locked, _ := lock.Stat()
		if named, _ := os.Stat(string(s.Dir(name))); os.SameFile(locked, named) {
			return func() { _ = unlock(lock) }, nil
		}
		_ = unlock(lock) // it was removed while we waited
	}
}

// Remove deletes what has a name. That disappears at once, and it needs no room to do so.
func (s Shelf) Remove(name string) error {
	release, err := s.lock(name, unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer release()
	scratch := string(s.Dir(scratchPrefix + rand.Text()))
	if err := os.Rename(string(s.Dir(name)), scratch); err != nil {
		return err
	}
	return errors.Join(durable.Sync(s.path), os.RemoveAll(scratch))
}
