//go:build linux

package vmm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/waxvm/waxvm/host/internal/sparse"
)

// A Monitor stops, saves and continues one VM.
type Monitor interface {
	// Resident returns how much of the guest's memory may hold anything but zeros.
	Resident() int64
	// SaveSize returns the most disk space, in bytes, that a Save may use while it runs.
	SaveSize() int64
	// Save freezes the VM, and writes its memory and the state of its devices into the empty directory dir.
	// Saving breaks the VM's connections. The VM stays frozen until Continue, even if Save fails.
	Save(ctx context.Context, dir string) (Saved, error)
	// Continue resumes a frozen VM, even if an earlier host died while saving or restoring it.
	Continue(ctx context.Context) error
	// Assign gives a running blank VM the boot, the disks, the lock and the directory of m.
	// That directory must not exist. A disk whose path is empty stays as it is.
	// If Assign fails, the VM is of no further use.
	Assign(ctx context.Context, m Machine) error
}

// The files of a saved VM.
const (
	RAMFile     = "ram"     // the guest's memory, with holes for its zeros
	DevicesFile = "devices" // all other state, in the VMM's own format
)

// MaxDevices is the greatest size of a DevicesFile, in bytes.
const MaxDevices = 64 << 20

// Saved describes the files of a saved VM. They never change, so any number of VMs can share them.
type Saved struct {
	Dir     string            `json:"-"`
	Version string            `json:"vmm_version"`
	Sums    map[string]uint32 `json:"checksums"` // by file name; see sparse.Transfer
}

// NewSaved returns a Saved that has no file yet.
func NewSaved(dir, version string) Saved { return Saved{dir, version, map[string]uint32{}} }

// Path returns the path of one of the saved files.
func (s Saved) Path(name string) string { return filepath.Join(s.Dir, name) }

// Store creates one of the saved files by copying the VMM's output, and records its checksum.
// The output must be a regular file of at most limit bytes.
func (s Saved) Store(ctx context.Context, name string, from *os.File, limit int64) error {
	if info, err := from.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > limit {
		return fmt.Errorf("the VMM's %s is not a file of at most %d bytes", name, limit)
	}
	file, err := os.OpenFile(s.Path(name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if s.Sums[name], err = sparse.Transfer(ctx, file, from); err != nil {
		return err
	}
	// A jailed VMM runs as another user, and must be able to read the file. The directory keeps it private.
	return errors.Join(file.Chmod(0o444), file.Sync())
}

// Load verifies the checksum of one of the saved files. If into is not nil, Load also copies the file there.
func (s Saved) Load(ctx context.Context, name string, into *os.File) error {
	file, err := os.Open(s.Path(name))
	if err != nil {
		return err
	}
	defer file.Close()
	sum, err := sparse.Transfer(ctx, into, file)
	if err == nil && sum != s.Sums[name] {
		return fmt.Errorf("%s is damaged", file.Name())
	}
	return err
}

// frozenMarker is the name of a file that is in the VM's directory while the VM is frozen.
const frozenMarker = "held"

// MarkFrozen records that the VM is about to be frozen, so that this host or a later one knows to resume it.
func (vm *VM) MarkFrozen() error { return os.WriteFile(vm.Path(frozenMarker), nil, 0o600) }

func (vm *VM) isFrozen() bool {
	_, err := os.Stat(vm.Path(frozenMarker))
	return !errors.Is(err, os.ErrNotExist)
}

// ResumeIfFrozen calls resume if the VM is marked as frozen, and removes the mark if resume succeeds.
func (vm *VM) ResumeIfFrozen(resume func() error) error {
	if !vm.isFrozen() {
		return nil
	}
	if err := resume(); err != nil {
		return err
	}
	return os.Remove(vm.Path(frozenMarker))
}
