//go:build linux

// Package state keeps a host's sessions, snapshots and images in a directory of plain files,
// which docs/formats.md describes.
package state

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/images"
	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/rootfs/imagefile"
)

// Locate returns the absolute path of the state directory: the one that the caller names, or else
// $WAXVM_DIR, or else waxvm in the user's XDG state directory.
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

// Options say how to open a Store.
type Options struct {
	Dir    string // an absolute path
	Arch   string // the guests' architecture
	FS     FS     // a [SharedFS] makes the store a fleet's
	Logger *slog.Logger

	// Throwaway makes a private store inside Dir, which Close deletes. Any number of throwaway
	// stores can be open beside the real one, and all of them share its images and its saved blank VMs.
	Throwaway bool
}

// A Store is an open state directory, or the part of one that belongs to a project.
type Store struct {
	Images    images.Store
	Sessions  Collection
	Snapshots Collection
	Blanks    Blanks

	fs              FS
	logger          *slog.Logger
	dir             string
	lock            *os.File
	throwawayDir    string     // the directory that Close deletes; empty unless the store is throwaway, or is a project's in such a store
	sharedSnapshots Collection // the snapshots in Options.Dir, which a throwaway store's sessions can also start from
}

// Open locks a state directory, and creates it if need be.
func Open(options Options) (*Store, error) {
	s := &Store{fs: options.FS, logger: options.Logger, dir: options.Dir}
	open := s.openAlone
	if s.IsShared() {
		open = s.openShared
	}
	if err := open(options); err != nil {
		return nil, err
	}
	s.Sessions, s.Snapshots = collectionsIn(s.fs, s.dir)
	_, s.sharedSnapshots = collectionsIn(s.fs, options.Dir)
	s.Blanks = Blanks{saved: savedBlanksIn(s.fs, options.Dir), running: runningBlanksIn(s.fs, s.dir)}
	if err := s.Recover(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Recover removes the unfinished work of a host that crashed.
func (s *Store) Recover() error { return errors.Join(s.Sessions.recover(), s.Snapshots.recover()) }

func (s *Store) openAlone(options Options) (err error) {
	if s.Images, err = OpenImages(options.Dir, options.Arch); err != nil {
		return err
	}
	return s.lockDir(options.Throwaway)
}

// openShared shares the directory's lock with the other nodes, which keeps a single host out.
func (s *Store) openShared(options Options) (err error) {
	s.Images = s.imageStore(options.Arch)
	if err := ensureDir(s.fs, s.Images.Dir); err != nil {
		return err
	}
	s.lock, err = lockFile(s.fs, filepath.Join(s.dir, "lock"), os.O_RDONLY|os.O_CREATE, unix.LOCK_SH|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return errkind.Locked.Errorf("%s is in use by a host that is not in the fleet; put its sessions to sleep, and stop it", s.dir)
	}
	return err
}

// lockDir locks the store's directory. For a throwaway store, it first makes that directory.
func (s *Store) lockDir(throwaway bool) error {
	// This lock keeps removeDeadThrowaways from seeing a directory that has been made but not yet locked.
	throwaways, err := lockFile(s.fs, filepath.Join(s.dir, "throwaway"), os.O_RDONLY, unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer throwaways.Close()
	if throwaway {
		if s.dir, err = os.MkdirTemp(throwaways.Name(), throwawayPrefix); err != nil {
			return err
		}
		s.throwawayDir = s.dir
	}
	s.lock, err = lockFile(s.fs, filepath.Join(s.dir, "lock"), os.O_RDONLY|os.O_CREATE, unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return errkind.Locked.Errorf("%s is in use by another host; close that one, use another directory, or Connect if it is `waxvm serve`", s.dir)
	}
	return err
}

// FindSnapshot returns the collection in which to look for a snapshot. A throwaway store prefers its own.
func (s *Store) FindSnapshot(name string) Collection {
	if s.Snapshots.Dir(name).IsGone() {
		return s.sharedSnapshots
	}
	return s.Snapshots
}

// CheckImage returns the settings of an image that a session uses. If the image is missing or unusable, the session is damaged.
func (s *Store) CheckImage(digest string) (imagefile.Config, error) {
	image, err := s.Images.Check(digest)
	if err != nil && !IsTransient(err) {
		err = errkind.Damaged.Errorf("%v; restore it or build it again, or remove the session", err)
	}
	return image, err
}

// Disks returns a directory's own disk, and then the images with these digests. The init expects that order.
func (s *Store) Disks(dir Dir, digests []string) ([]vmm.Disk, error) {
	disks := []vmm.Disk{{Path: dir.Disk(), Writable: true}}
	for _, digest := range digests {
		if _, err := s.CheckImage(digest); err != nil {
			return nil, err
		}
		disks = append(disks, vmm.Disk{Path: s.Images.Path(digest)})
	}
	return disks, nil
}

// SweepImages deletes the images that have lost their last name and user. That can take a look at every session,
// so a fleet leaves it to the node that tidies the volume.
func (s *Store) SweepImages() {
	if s.IsShared() {
		return
	}
	if err := s.Images.Sweep(); err != nil {
		s.logger.Warn("can't free unused images", "error", err)
	}
}

// ThrowawayDir returns the directory that must be deleted if this process dies, along with the VMs.
// It returns "" if the VMs are to outlive the process, which those of a throwaway host or of a fleet's node do not.
func (s *Store) ThrowawayDir() string {
	if shared, ok := s.fs.(SharedFS); ok {
		return shared.LocalDir()
	}
	return s.throwawayDir
}

// Close unlocks the store, and deletes it if it is throwaway.
func (s *Store) Close() error {
	var err error
	if s.throwawayDir != "" {
		err = errors.Join(s.fs.RemoveAll(s.dir), s.Images.Sweep())
	}
	return errors.Join(err, unlock(s.lock))
}
