//go:build linux

// Package firecracker runs guests in Firecracker, by itself or under its jailer.
package firecracker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/waxvm/waxvm/host/internal/sparse"
	"github.com/waxvm/waxvm/host/internal/vmm"
)

// Name is this VMM's name in settings and reports.
const Name = "firecracker"

// Firecracker refers to its files by these names, relative to its working directory. The names are therefore the
// same with and without a jail, and they fit in a socket address wherever the state directory is.
const (
	apiName    = "run/" + apiSocketName
	vsockName  = "run/" + vmm.SocketName
	kernelName = "vmlinux"
)

// apiSocketName is Firecracker's control socket, in the VM's directory.
const apiSocketName = "api.sock"

func diskName(i int) string { return fmt.Sprint("disk", i) }

// files returns every file that Firecracker opens, keyed by its name in the working directory.
func files(m vmm.Machine) map[string]vmm.Disk {
	all := map[string]vmm.Disk{kernelName: {Path: m.Kernel}}
	for i, disk := range m.Disks {
		all[diskName(i)] = disk
	}
	if m.Saved != nil {
		for _, name := range []string{vmm.RAMFile, vmm.DevicesFile} {
			all[name] = vmm.Disk{Path: m.Saved.Path(name)}
		}
	}
	return all
}

// mapped returns how many bytes of the guest's memory Firecracker will map from a saved file.
func mapped(m vmm.Machine) int64 {
	if m.Saved == nil {
		return 0
	}
	return sparse.Allocated(m.Saved.Path(vmm.RAMFile))
}

var flags = []string{"--api-sock", apiName, "--level", "Error"}

// Driver is the vmm.Driver for Firecracker.
type Driver struct {
	Install
	Jailer string // from FindJailer, or empty for no jail
	Choice vmm.Info
}

// Start implements vmm.Driver.
func (d Driver) Start(ctx context.Context, m vmm.Machine) (*vmm.VM, error) {
	launch := d.launch
	if d.Jailer != "" {
		launch = d.launchJailed
		defer reclaimDisks(m)
	}
	vm, workDir, err := launch(m)
	if err != nil {
		return nil, err
	}
	err = startGuest(ctx, vm, workDir, m)
	if errors.Is(err, fs.ErrNotExist) && m.Saved == nil {
		err = errExited // the VM's directory was removed when Firecracker exited
	}
	if err != nil {
		vm.Kill()
		<-vm.Done()
		return nil, err
	}
	return vm, nil
}

// launch starts a Firecracker that has no guest yet, and returns its working directory too.
func (d Driver) launch(m vmm.Machine) (_ *vmm.VM, workDir string, err error) {
	if err := os.Mkdir(filepath.Join(m.Dir, "run"), 0o700); err != nil {
		return nil, "", err
	}
	for name, file := range files(m) {
		if target := filepath.Join(m.Dir, name); file.Path == "" {
			err = makePlaceholder(target, m)
		} else {
			err = os.Symlink(file.Path, target)
		}
		if err != nil {
			return nil, "", err
		}
	}
	vm, err := vmm.Launch(m, d.Choice, vmm.Program{Args: append([]string{d.Binary}, flags...), Mapped: mapped(m), Overhead: overhead})
	return vm, m.Dir, err
}

// startGuest boots or restores the guest of a new Firecracker. It then moves the sockets to where hosts dial them.
func startGuest(ctx context.Context, vm *vmm.VM, workDir string, m vmm.Machine) error {
	api, err := dial(ctx, filepath.Join(workDir, apiName), vm.Done())
	if err != nil {
		return err
	}
	defer api.Close()
	if m.Saved != nil {
		err = load(ctx, vm, api, *m.Saved)
	} else {
		err = boot(ctx, api, m)
	}
	if err == nil {
		err = publish(filepath.Join(workDir, apiName), vm.Path(apiSocketName))
	}
	if err != nil {
		return err
	}
	return publish(filepath.Join(workDir, vsockName), vm.Path(vmm.SocketName))
}

// boot describes the machine to Firecracker, and starts it.
func boot(ctx context.Context, api client, m vmm.Machine) (err error) {
	put := func(path string, body any) {
		if err == nil {
			err = api.put(ctx, path, body)
		}
	}
	put("/machine-config", machineConfig{CPUs: m.CPUs, MemoryMiB: m.Memory >> 20, TrackDirtyPages: m.ToSave})
	// On x86-64, Firecracker exits only on a reset by the keyboard controller. On arm64 it exits on any reset.
	put("/boot-source", bootSource{Kernel: kernelName, Args: vmm.KernelArgs("ttyS0", "reboot=k")})
	// No drive is marked as the root device, because Firecracker would move that drive to vda.
	for i, disk := range m.Disks {
		body := drive{ID: diskName(i), Path: diskName(i), ReadOnly: !disk.Writable}
		if disk.Writable {
			body.Cache = "Writeback" // the default ignores the guest's fsync
		}
		put("/drives/"+body.ID, body)
	}
	put("/vsock", vsock{CID: 3, Path: vsockName})
	put("/balloon", balloon{Reporting: true}) // never inflated; the guest uses it only to report its free pages
	put("/actions", action{"InstanceStart"})
	return err
}

// publish moves a socket out of Firecracker's working directory, so that a jailed VMM can't replace it with a
// link.
func publish(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	info, err := os.Lstat(to)
	if err == nil && info.Mode().Type() != fs.ModeSocket {
		return fmt.Errorf("%s is not a socket", from)
	}
	return err
}
