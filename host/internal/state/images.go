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

// OpenImages returns the images of the state directory dir, whether a host has that open or not.
// It takes only those for arch.
func OpenImages(dir, arch string) (images.Store, error) {
	store := images.Store{Dir: filepath.Join(dir, "images"), Arch: arch, Users: imageUsers(dir)}
	throwaways := filepath.Join(dir, "throwaway")
	if err := errors.Join(os.MkdirAll(store.Dir, 0o700), os.MkdirAll(throwaways, 0o700)); err != nil {
		return store, fmt.Errorf("%w; name a directory that you can write to in WAXVM_DIR", err)
	}
	turn, err := lockFile(throwaways, os.O_RDONLY, unix.LOCK_EX)
	if err != nil {
		return store, err
	}
	sweep(dir)
	turn.Close()
	_ = store.Sweep() // what can't be removed is in nobody's way
	return store, nil
}

// imageUsers yields all that pins images in a state directory: its sessions and snapshots, and those of its throwaway hosts.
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
	sessions, snapshots := shelvesIn(dir)
	for shelf, prefix := range map[Shelf]string{sessions: prefix, snapshots: prefix + "snapshot/"} {
		names, err := shelf.Names()
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !yield(images.User{Unknown: true}) {
			return false
		}
		for _, name := range names {
			digests, err := shelf.Dir(name).Images()
			if !yield(images.User{Name: prefix + name, Digests: digests, Unknown: err != nil && shelf.Dir(name).Exists()}) {
				return false
			}
		}
	}
	return true
}

// Images returns the digests of all that the next cold boot needs, and that the current one does.
func (d Dir) Images() ([]string, error) {
	session, err := d.Load()
	// A boot is on record in its new place before it leaves the old, so this sees one that moves either way.
	before := vmm.BootIn(d.VM())
	memory, unusable := d.Memory()
	if IsTransient(unusable) {
		err = unusable
	}
	return slices.Concat(session.Digests(), before.Images, memory.Boot.Images, vmm.BootIn(d.VM()).Images), err
}

// A ToolDisk is a pinned image, and where the session's guest sees it.
type ToolDisk struct {
	Image  string `json:"image"`
	Digest string `json:"digest"`
	Path   string `json:"path"`
}

// Digests returns those of the session's image and then of its tool disks.
func (s Session) Digests() []string {
	digests := []string{s.ImageDigest}
	for _, tool := range s.Tools {
		digests = append(digests, tool.Digest)
	}
	return digests
}
