//go:build linux

package state

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/images"
)

// OpenImages returns the image store of a state directory, whether a host has the directory open or not.
// The store accepts only images for arch.
func OpenImages(dir, arch string) (images.Store, error) {
	store := images.Store{Dir: filepath.Join(dir, "images"), Arch: arch, Users: imageUsers(dir)}
	if err := checkNoFleet(dir); err != nil {
		return store, err
	}
	throwaways := filepath.Join(dir, "throwaway")
	if err := errors.Join(os.MkdirAll(store.Dir, 0o700), os.MkdirAll(throwaways, 0o700)); err != nil {
		return store, fmt.Errorf("%w; name a directory that you can write to in WAXVM_DIR", err)
	}
	lock, err := lockFile(OS, throwaways, os.O_RDONLY, unix.LOCK_EX)
	if err != nil {
		return store, err
	}
	removeDeadThrowaways(dir)
	lock.Close()
	_ = store.Sweep() // an unused image does no harm, and a later sweep tries again
	return store, nil
}

// imageStore returns the images of a store that no throwaway host uses: a project's, or a fleet's.
func (s *Store) imageStore(arch string) images.Store {
	store, fsys := images.Store{Dir: filepath.Join(s.dir, "images"), Arch: arch}, OS
	if shared, ok := s.fs.(SharedFS); ok {
		fsys, store.Volume = shared, imageVolume{shared}
	}
	store.Users = func(yield func(images.User) bool) { yieldUsers(fsys, s.dir, "", yield) }
	return store
}

// An imageVolume implements [images.Volume].
type imageVolume struct{ SharedFS }

func (v imageVolume) Lock(path string, how int) (unlock func(), _ error) {
	return lockBriefly(v.SharedFS, path, how)
}

// imageUsers yields everything that uses images in a state directory: its sessions and snapshots, and those of its throwaway hosts.
func imageUsers(dir string) iter.Seq[images.User] {
	return func(yield func(images.User) bool) {
		throwaways, err := throwawaysIn(dir)
		ok := (err == nil || yield(images.User{Unknown: true})) && yieldUsers(OS, dir, "", yield)
		for _, throwaway := range throwaways {
			ok = ok && yieldUsers(OS, throwaway, "throwaway/", yield)
		}
	}
}

func yieldUsers(fsys FS, dir, prefix string, yield func(images.User) bool) bool {
	sessions, snapshots := collectionsIn(fsys, dir)
	for collection, prefix := range map[Collection]string{sessions: prefix, snapshots: prefix + "snapshot/"} {
		names, err := collection.Names()
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !yield(images.User{Unknown: true}) {
			return false
		}
		for names := range slices.Chunk(names, looksAtOnce(fsys)) {
			users := make([]images.User, len(names))
			var reading sync.WaitGroup
			for i, name := range names {
				reading.Go(func() {
					digests, err := collection.Dir(name).Images()
					users[i] = images.User{Name: prefix + name, Digests: digests, Unknown: err != nil && !collection.Dir(name).IsGone()}
				})
			}
			reading.Wait()
			if slices.ContainsFunc(users, func(user images.User) bool { return !yield(user) }) {
				return false
			}
		}
	}
	return true
}

// Images returns the digests of the images that the current boot uses, and of those that the next cold boot needs.
func (d Dir) Images() ([]string, error) {
	session, err := d.Load()
	// A pause moves the boot's record from the VM to the saved memory, and a restore moves it back. Each writes
	// the new record before deleting the old one, so reading the VM's record twice can't miss the boot.
	before, beforeErr := d.runningBoot()
	memory, unusable := d.Memory()
	if IsTransient(unusable) {
		err = unusable
	}
	after, afterErr := d.runningBoot()
	return slices.Concat(session.Digests(), before.Images, memory.Boot.Images, after.Images), cmp.Or(err, beforeErr, afterErr)
}

// A ToolDisk is an image, fixed by its digest, and the path at which the session's guest mounts it.
type ToolDisk struct {
	Image  string `json:"image"`
	Digest string `json:"digest"`
	Path   string `json:"path"`
}

// Digests returns the digests of the session's image and then of its tool disks.
func (s Session) Digests() []string {
	digests := []string{s.ImageDigest}
	for _, tool := range s.Tools {
		digests = append(digests, tool.Digest)
	}
	return digests
}
