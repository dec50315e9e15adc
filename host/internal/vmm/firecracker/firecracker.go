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

// Firecracker knows its files only by these names, in its working directory. So they are the same
// in and out of a jail, and short enough for a socket wherever the state directory is.
const (
	apiName    = "run/" + apiSocketName
	vsockName  = "run/" + vmm.SocketName
	kernelName = "vmlinux"
)

// apiSocketName is Firecracker's control socket, in the VM's directory.
const apiSocketName = "api.sock"

func diskName(i int) string { return fmt.Sprint("disk", i) }

// files returns all that Firecracker opens, by name.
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

// mapped returns how much of the guest's memory will come from a file.
func mapped(m vmm.Machine) int64 {
	if m.Saved == nil {
		return 0
	}
	return sparse.Allocated(m.Saved.Path(vmm.RAMFile))
}

var flags = []string{"--api-sock", apiName, "--level", "Error"}

// Driver is a vmm.Driver.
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
	vm, home, err := launch(m)
	if err != nil {
		return nil, err
	}
	if err = fill(ctx, vm, home, m); errors.Is(err, fs.ErrNotExist) && m.Saved == nil {
		err = errExited // and its directory went with it
	}
	if err != nil {
		vm.Kill()
		<-vm.Done()
		return nil, err
	}
	return vm, nil
}

// launch returns a Firecracker that has no guest yet, and its working directory.
func (d Driver) launch(m vmm.Machine) (_ *vmm.VM, home string, err error) {
	if err := os.Mkdir(filepath.Join(m.Dir, "run"), 0o700); err != nil {
		return nil, "", err
	}
	for name, file := range files(m) {
		if err := os.Symlink(file.Path, filepath.Join(m.Dir, name)); err != nil {
			return nil, "", err
		}
	}
	vm, err := vmm.Launch(m, d.Choice, vmm.Program{Args: append([]string{d.Binary}, flags...), Mapped: mapped(m), Overhead: overhead})
	return vm, m.Dir, err
}

// fill gives a new Firecracker its guest, and puts its sockets where hosts dial them.
func fill(ctx context.Context, vm *vmm.VM, home string, m vmm.Machine) error {
	api, err := dial(ctx, filepath.Join(home, apiName), vm.Done())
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
		err = publish(filepath.Join(home, apiName), vm.Path(apiSocketName))
	}
	if err != nil {
		return err
	}
	return publish(filepath.Join(home, vsockName), vm.Path(vmm.SocketName))
}

// boot describes the machine to Firecracker, and starts it.
func boot(ctx context.Context, api client, m vmm.Machine) (err error) {
	put := func(path string, body any) {
		if err == nil {
			err = api.put(ctx, path, body)
		}
	}
	put("/machine-config", machineConfig{CPUs: m.CPUs, MemoryMiB: m.Memory >> 20})
	// On x86-64, a reset by the keyboard controller is what makes Firecracker exit. On arm64 any reset does.
	put("/boot-source", bootSource{Kernel: kernelName, Args: vmm.KernelArgs("ttyS0", "reboot=k")})
	// No drive is the root device, which Firecracker would move to vda.
	for i, disk := range m.Disks {
		body := drive{ID: diskName(i), Path: diskName(i), ReadOnly: !disk.Writable}
		if disk.Writable {
			body.Cache = "Writeback" // the default ignores the guest's fsync
		}
		put("/drives/"+body.ID, body)
	}
	put("/vsock", vsock{CID: 3, Path: vsockName})
	put("/balloon", balloon{Reporting: true}) // never inflated: the guest only tells of the pages that it has free
	put("/actions", action{"InstanceStart"})
	return err
}

// publish moves a socket out of Firecracker's working directory. There a jailed VMM can't swap it for a link.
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
