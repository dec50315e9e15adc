//go:build linux

package state

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/waxvm/waxvm/host/internal/vmm"
)

const blankFormat = 1

// maxSavedBlanks is how many saved blank VMs a project keeps.
const maxSavedBlanks = 8

// Blanks holds a project's saved blank VMs, and the directories of the host's running VMs that are no session's.
//
// The saved ones are a cache, which the host and any number of throwaway hosts share without a lock.
// Each appears and disappears in one rename, and its files have checksums.
type Blanks struct{ saved, running Collection }

func savedBlanksIn(fsys FS, dir string) Collection {
	return Collection{fs: fsys, path: localPath(fsys, filepath.Join(dir, "blanks")), noun: "blank VM"}
}

func runningBlanksIn(fsys FS, dir string) Collection {
	return Collection{fs: fsys, path: localPath(fsys, filepath.Join(dir, "blank-vms")), noun: "blank VM"}
}

// Blank is the contents of blank.json.
type Blank struct {
	Format int       `json:"format"`
	Origin Origin    `json:"origin"`
	Saved  vmm.Saved `json:"saved"`
}

// An Origin is what a blank VM was made from, and on.
type Origin struct {
	Kernel    string       `json:"kernel"`
	BootImage string       `json:"boot_image"` // a digest
	Platform  vmm.Platform `json:"platform"`
}

func (d Dir) blankFile() string { return d.join("blank.json") }

// Find returns the saved blank VM that has a name and an origin, and notes that it has been used. It returns nil if there is none.
func (b Blanks) Find(name string, origin Origin) *vmm.Saved {
	dir := b.saved.Dir(name)
	var blank Blank
	if readRecord(dir.fs, dir.blankFile(), blankFormat, &blank, "") != nil || blank.Origin != origin {
		return nil
	}
	_ = os.Chtimes(dir.path, time.Time{}, time.Now()) // if this fails, the VM is only dropped sooner
	blank.Saved.Dir = dir.path
	return &blank.Saved
}

// Save stores a blank VM in place of any other of its name, and drops those that have been unused longest if there are too many.
// The function write must put the VMM's files in dir.
func (b Blanks) Save(name string, origin Origin, write func(dir string) (vmm.Saved, error)) error {
	scratch, err := b.NewDir()
	if err != nil {
		return err
	}
	defer scratch.Discard()
	saved, err := write(scratch.path)
	if err != nil {
		return err
	}
	if err := errors.Join(writeJSON(scratch.fs, scratch.blankFile(), Blank{blankFormat, origin, saved}), ensureDir(scratch.fs, b.saved.path)); err != nil {
		return err
	}
	if b.Find(name, origin) != nil { // another host has been quicker, and may be reading its own
		return nil
	}
	b.Drop(name)
	if err := scratch.fs.Rename(scratch.path, b.saved.Dir(name).path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	b.dropOldest()
	return nil
}

func (b Blanks) dropOldest() {
	entries, _ := b.saved.fs.ReadDir(b.saved.path)
	var dirs []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			dirs = append(dirs, info)
		}
	}
	slices.SortFunc(dirs, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, dir := range dirs[min(len(dirs), maxSavedBlanks):] {
		b.Drop(dir.Name())
	}
}

// Drop deletes a saved blank VM, if there is one of that name. The VMs that were restored from it are not affected.
func (b Blanks) Drop(name string) {
	if trash, err := b.NewDir(); err == nil {
		defer trash.Discard()
		_ = trash.fs.Rename(b.saved.Dir(name).path, trash.join(name))
	}
}

// NewDir makes an empty directory for a running VM that is no session's. The caller must Discard it.
func (b Blanks) NewDir() (Dir, error) {
	dir := b.running.Dir(strings.ToLower(rand.Text()))
	if err := ensureDir(dir.fs, b.running.path); err != nil {
		return dir, err
	}
	return dir, dir.fs.Mkdir(dir.path)
}

// Leftovers returns the directories from NewDir that an earlier host did not discard.
func (b Blanks) Leftovers() (dirs []Dir, _ error) {
	names, err := b.running.Names()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, name := range names {
		dirs = append(dirs, b.running.Dir(name))
	}
	return dirs, err
}
