//go:build linux

// Package drivers chooses how to run VMs on this machine, and offers that choice as an [instance.Driver].
// It is the only package above the VMMs' own that knows which VMM runs.
package drivers

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"syscall"

	"github.com/waxvm/waxvm/host/internal/assets"
	"github.com/waxvm/waxvm/host/internal/instance"
	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/host/internal/vmm/firecracker"
	"github.com/waxvm/waxvm/host/internal/vmm/qemu"
)

// Settings are the operator's choices. host.Config documents them.
type Settings struct {
	VMM         string
	Accel       string
	Jail        string
	Firecracker string
	QEMU        string
	Cgroup      string

	Shared bool // the disks are on a fleet's volume
}

// WithEnv returns the settings with each empty one taken from its environment variable.
func (s Settings) WithEnv() Settings {
	return Settings{
		VMM:         cmp.Or(s.VMM, os.Getenv("WAXVM_VMM")),
		Accel:       cmp.Or(s.Accel, os.Getenv("WAXVM_ACCEL")),
		Jail:        cmp.Or(s.Jail, os.Getenv("WAXVM_JAIL")),
		Firecracker: cmp.Or(s.Firecracker, os.Getenv("WAXVM_FIRECRACKER")),
		QEMU:        cmp.Or(s.QEMU, os.Getenv("WAXVM_QEMU")),
		Cgroup:      cmp.Or(s.Cgroup, os.Getenv("WAXVM_CGROUP")),
		Shared:      s.Shared,
	}
}

// A Driver runs real VMs.
type Driver struct {
	vmm    vmm.Driver
	info   vmm.Info
	assets assets.Dir
	cgroup string // VMs without a jail get their cgroups below this one, if it is set
	shared bool
}

var _ instance.Driver = (*Driver)(nil)

// Open returns the best driver that the settings allow, and warns the logger of any shortcoming.
func Open(settings Settings, dir assets.Dir, logger *slog.Logger) (*Driver, error) {
	cgroup, err := prepareCgroup(settings.Cgroup, logger)
	if err != nil {
		return nil, err
	}
	d := &Driver{assets: dir, cgroup: cgroup, shared: settings.Shared}
	if err := d.Check(); err != nil {
		return nil, err
	}
	if err := dir.CheckVersion(); err != nil {
		logger.Warn(err.Error())
	}
	choice := Choose(context.Background(), settings, dir.Arch())
	if choice.Err != nil {
		return nil, choice.Err
	}
	d.info = choice.Info
	d.vmm = firecracker.Driver{Install: choice.firecracker, Jailer: choice.jailer, Choice: choice.Info}
	if choice.VMM == qemu.Name {
		system := qemu.For(dir.Arch())
		binary, err := system.Find(settings.QEMU)
		if err = cmp.Or(err, dir.Check(assets.Vsock)); err != nil {
			return nil, err
		}
		d.vmm = qemu.Driver{System: system, Binary: binary, Device: dir.Path(assets.Vsock), Choice: choice.Info}
	}
	for _, check := range choice.Checks {
		if check.Status == Warning {
			logger.Warn(check.Detail)
		}
	}
	return d, nil
}

// prepareCgroup returns the cgroup that the operator has named, or else one that systemd has delegated, or else "".
func prepareCgroup(named string, logger *slog.Logger) (string, error) {
	if named != "" {
		if err := vmm.PrepareCgroup(named); err != nil {
			return "", fmt.Errorf("can't limit VMs: %w; name a cgroup that is yours in WAXVM_CGROUP, or unset it", err)
		}
		return named, nil
	}
	delegated := vmm.DelegatedCgroup()
	if delegated == "" {
		return "", nil
	}
	if err := vmm.PrepareCgroup(delegated); err != nil {
		logger.Warn("VMs without a jail get no limits: " + err.Error())
		return "", nil
	}
	return delegated, nil
}

// Check implements [instance.Driver].
func (d *Driver) Check() error {
	return cmp.Or(d.assets.Check(assets.Kernel), d.assets.Check(assets.Boot))
}

// Platform implements [instance.Driver].
func (d *Driver) Platform() vmm.Platform { return vmm.PlatformOf(d.info) }

// KernelID implements [instance.Driver].
func (d *Driver) KernelID() string {
	info, err := os.Stat(d.assets.Path(assets.Kernel))
	if err != nil {
		return "" // no VM can start, and Check says why
	}
	return fmt.Sprint(info.Sys().(*syscall.Stat_t).Ino, " ", info.Size(), " ", info.ModTime().UnixNano(), " ", vmm.KernelArgs(""))
}

// Start implements [instance.Driver].
func (d *Driver) Start(ctx context.Context, machine vmm.Machine) (instance.VM, error) {
	machine.Kernel = d.assets.Path(assets.Kernel)
	machine.Cgroup = d.cgroup
	machine.Shared = d.shared
	vm, err := d.vmm.Start(ctx, machine)
	if err != nil {
		return nil, err
	}
	if err := fence(vm, machine); err != nil {
		vm.Kill()
		<-vm.Done()
		return nil, err
	}
	return d.withMonitor(vm), nil
}

// fence has a fleet's volume stop the VMM's writes if this machine loses its locks. A blank VM has no disk to write to.
func fence(vm *vmm.VM, machine vmm.Machine) error {
	if !machine.Shared || machine.Lock == nil {
		return nil
	}
	return vm.FenceDisk(machine.Disks[0].Path)
}

// Adopt implements [instance.Driver]. The VM may run on another VMM than the driver's.
func (d *Driver) Adopt(dir string) (instance.VM, error) {
	vm, err := vmm.Adopt(dir)
	if vm == nil {
		return nil, err
	}
	return d.withMonitor(vm), nil
}

// realVM is a VM's processes, and the monitor for its VMM.
type realVM struct {
	*vmm.VM
	vmm.Monitor
	shared bool
}

func (vm realVM) Describe() vmm.Record { return vm.Record }

func (vm realVM) Assign(ctx context.Context, machine vmm.Machine) error {
	machine.Shared = vm.shared
	if err := vm.Monitor.Assign(ctx, machine); err != nil {
		return err
	}
	return fence(vm.VM, machine)
}

func (d *Driver) withMonitor(vm *vmm.VM) realVM {
	if vm.VMM == firecracker.Name {
		return realVM{vm, firecracker.Monitor(vm), d.shared}
	}
	return realVM{vm, qemu.Monitor(vm), d.shared}
}
