//go:build linux

// Package state keeps a host's sessions, snapshots and images in a directory of plain files,
// which docs/formats.md describes.
package state

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/images"
	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/errkind"
)

// Locate returns the absolute path of the directory that is named, by the caller or in WAXVM_DIR,
// or else of waxvm in the user's XDG state directory.
func Locate(named string) (string, error) {
	if named = cmp.Or(named, os.Getenv("WAXVM_DIR")); named != "" {
		return filepath.Abs(named)
	}
	if xdg := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(xdg) {
		return filepath.Join(xdg, "waxvm"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("no directory for waxvm's state: name one in WAXVM_DIR (%w)", err)
	}
	return filepath.Join(home, ".local/state/waxvm"), nil
}

// A Store is an open directory of sessions.
type Store struct {
	Images              images.Store
	Sessions, Snapshots Shelf
	shared              Shelf // the snapshots of the directory that was opened, which a throwaway store can start from too
	dir                 string
	lock                *os.File
	throwaway           bool
}

// Open locks dir, creating it if need be. A throwaway store instead makes a private directory in it,
// so any number can be open beside the real one. All share the images.
func Open(dir, arch string, throwaway bool) (*Store, error) {
	shared, err := OpenImages(dir, arch)
	if err != nil {
		return nil, err
	}
	s := &Store{Images: shared, dir: dir, throwaway: throwaway}
	throwaways := filepath.Join(dir, "throwaway")
	// While this is held, no throwaway directory is between being made and being locked.
	turn, err := lockFile(throwaways, os.O_RDONLY, unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer turn.Close()
	if throwaway {
		if s.dir, err = os.MkdirTemp(throwaways, throwawayPrefix); err != nil {
			return nil, err
		}
	}
	s.lock, err = lockFile(filepath.Join(s.dir, "lock"), os.O_RDONLY|os.O_CREATE, unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, errkind.Locked.Errorf(
			"%s is in use by another host; close that one, use another directory, or Connect if it is `waxvm serve`", dir)
	}
	if err != nil {
		return nil, err
	}
	s.Sessions, s.Snapshots = shelvesIn(s.dir)
	_, s.shared = shelvesIn(dir)
	if err := errors.Join(s.Sessions.prepare(), s.Snapshots.prepare()); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// ShelfOf returns the shelf on which to look for a snapshot.
func (s *Store) ShelfOf(snapshot string) Shelf {
	if s.Snapshots.Dir(snapshot).Exists() {
		return s.Snapshots
	}
	return s.shared
}

// throwawayPrefix tells our directories from any that the user has in the same place.
const throwawayPrefix = "waxvm-host-"

// throwawaysIn returns the directories of a state directory's throwaway hosts.
func throwawaysIn(dir string) (found []string, _ error) {
	entries, err := os.ReadDir(filepath.Join(dir, "throwaway"))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), throwawayPrefix) {
			found = append(found, filepath.Join(dir, "throwaway", entry.Name()))
		}
	}
	return found, err
}

// sweep removes the throwaway directories whose hosts have died.
func sweep(stateDir string) {
	throwaways, _ := throwawaysIn(stateDir)
	for _, dir := range throwaways {
		if lock, err := lockFile(filepath.Join(dir, "lock"), os.O_RDONLY, unix.LOCK_EX|unix.LOCK_NB); err == nil || errors.Is(err, fs.ErrNotExist) {
			endVMs(dir)
			_ = os.RemoveAll(dir)
			lock.Close()
		}
	}
}

// endVMs does the work of tethers that were killed along with their host.
func endVMs(dir string) {
	dead, _ := shelvesIn(dir)
	names, _ := dead.Names()
	for _, name := range names {
		if vm, _ := vmm.Adopt(dead.Dir(name).VM()); vm != nil {
			vm.Kill()
			<-vm.Done()
		}
	}
}

// Tether returns the directory that must go if this process dies, or "" if the store lasts.
func (s *Store) Tether() string {
	if s.throwaway {
		return s.dir
	}
	return ""
}

// Close unlocks the store, and deletes a throwaway one.
func (s *Store) Close() error {
	var err error
	if s.throwaway {
		err = errors.Join(os.RemoveAll(s.dir), s.Images.Sweep())
	}
	return errors.Join(err, unlock(s.lock))
}
