//go:build linux

package state

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/images"
	"github.com/waxvm/waxvm/host/internal/vmm"
)

// OpenImages returns the image store of a state directory, whether a host has the directory open or not.
// The store accepts only images for arch.
func OpenImages(dir, arch string) (images.Store, error) {
	store := images.Store{Dir: filepath.Join(dir, "images"), Arch: arch, Users: imageUsers(dir)}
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

// imageUsers yields everything that uses images in a state directory: its sessions and snapshots, and those of its throwaway hosts.
func imageUsers(dir string) iter.Seq[images.User] {
	return func(yield func(images.User) bool) {
		throwaways, err := throwawaysIn(dir)
		ok := (err == nil || yield(images.User{Unknown: true})) && yieldUsers(dir, "", yield)
		for _, throwaway := range throwaways {
			ok = ok && yieldUsers(throwaway, "throwaway/", yield)
		}
	}
}

func yieldUsers(dir, prefix string, yield func(images.User) bool) bool {
	sessions, snapshots := collectionsIn(OS, dir)
	for collection, prefix := range map[Collection]string{sessions: prefix, snapshots: prefix + "snapshot/"} {
		names, err := collection.Names()
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !yield(images.User{Unknown: true}) {
			return false
		}
		for _, name := range names {
			digests, err := collection.Dir(name).Images()
			if !yield(images.User{Name: prefix + name, Digests: digests, Unknown: err != nil && !collection.Dir(name).IsGone()}) {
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
	before := vmm.BootIn(d.VM())
	memory, unusable := d.Memory()
	if IsTransient(unusable) {
		err = unusable
	}
	return slices.Concat(session.Digests(), before.Images, memory.Boot.Images, vmm.BootIn(d.VM()).Images), err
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
