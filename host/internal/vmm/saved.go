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
	// SaveSize returns how many bytes of the host's disk a Save may take while it runs.
	SaveSize() int64
	// Save stops the VM, and writes its memory and devices in the empty directory dir. That breaks its
	// connections. Whether it fails or not, the VM is held until Continue.
	Save(ctx context.Context, dir string) (Saved, error)
	// Continue lets a VM that is held run again, whatever its last host was in the middle of.
	Continue(ctx context.Context) error
}

// The files of a saved VM.
const (
	RAMFile     = "ram"     // the guest's memory, with holes for its zeros
	DevicesFile = "devices" // all else, in the VMM's own format
)

// MaxDevices is the limit of a DevicesFile.
const MaxDevices = 64 << 20

// Saved describes the files of a saved VM. They never change, so any number of VMs can share them.
type Saved struct {
	Dir     string            `json:"-"`
	Version string            `json:"vmm_version"`
	Sums    map[string]uint32 `json:"checksums"` // by file; see sparse.Transfer
}

// NewSaved returns a Saved that has no file yet.
func NewSaved(dir, version string) Saved { return Saved{dir, version, map[string]uint32{}} }

// Path returns that of one of the files.
func (s Saved) Path(name string) string { return filepath.Join(s.Dir, name) }

// Store makes one of the files from what a VMM has written, which may have at most limit bytes.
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
	return errors.Join(file.Chmod(0o444), file.Sync()) // so a jail can be given it; its directory is private
}

// Load checks one of the files, and copies it to into unless that is nil.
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

// heldName marks, in its directory, a VM that has been stopped.
const heldName = "held"

// Hold notes that the VM is about to be stopped, so that any host knows to continue it.
func (vm *VM) Hold() error { return os.WriteFile(vm.Path(heldName), nil, 0o600) }

func (vm *VM) isHeld() bool {
	_, err := os.Stat(vm.Path(heldName))
	return !errors.Is(err, os.ErrNotExist)
}

// WhileHeld calls resume if the VM is held. Once that succeeds, it no longer is.
func (vm *VM) WhileHeld(resume func() error) error {
	if !vm.isHeld() {
		return nil
	}
	if err := resume(); err != nil {
		return err
	}
	return os.Remove(vm.Path(heldName))
}
