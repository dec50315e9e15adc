//go:build linux

// Package qemu runs guests in QEMU, with waxvm-vsock as their vsock device.
package qemu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"github.com/waxvm/waxvm/host/internal/vmm"
)

// Name is this VMM's name in settings and reports.
const Name = "qemu"

// Find returns the absolute path of the QEMU at binary. If binary is empty, it looks for the usual name on PATH.
func (s System) Find(binary string) (string, error) {
	path, err := exec.LookPath(cmp.Or(binary, s.program))
	if err != nil {
		return "", fmt.Errorf("QEMU is missing: install it (on Debian, apt-get install %s) or name it in WAXVM_QEMU (%w)", s.debian, err)
	}
	return filepath.Abs(path)
}

// Driver is the vmm.Driver for QEMU.
type Driver struct {
	System System
	Binary string // from Find
	Device string // the path of waxvm-vsock
	Choice vmm.Info
}

// The descriptors that QEMU inherits.
const (
	vsockFD = 3 + iota
	qmpFD
	ramFD
)

// qmpName is QEMU's control socket, in the VM's directory.
const qmpName = "qmp.sock"

// vsockBus is the bus of the vsock device. On a PC this is the name of the root bus. Other boards give the same
// name to a port.
const vsockBus = "pci.0"

// vsockDevice describes the vsock device in JSON, which both the command line and QMP accept.
const vsockDevice = `{"driver":"` + vsockDriver + `","id":"vsock","chardev":"vsock","bus":"` + vsockBus + `"}`

// Start implements vmm.Driver.
func (d Driver) Start(ctx context.Context, m vmm.Machine) (*vmm.VM, error) {
	// The socket gets its name only once any saved memory is loaded. Until then, no other host could make use of the VM.
	starting := filepath.Join(m.Dir, "new-"+vmm.SocketName)
	hostSide, err := vmm.Listen(starting)
	if err != nil {
		return nil, err
	}
	defer hostSide.Close()
	control, err := vmm.Listen(filepath.Join(m.Dir, qmpName))
	if err != nil {
		return nil, err
	}
	defer control.Close()
	frontEnd, backEnd, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer frontEnd.Close()
	defer backEnd.Close()
	ram, err := memoryFile("ram", m.Memory)
	if err != nil {
		return nil, err
	}
	defer ram.Close()

	vm, err := vmm.Launch(m, d.Choice,
		vmm.Program{Args: d.args(m), Files: []*os.File{frontEnd, control, ram}, Overhead: overhead(d.Choice.Accel)},
		vmm.Program{Args: []string{d.Device}, Files: []*os.File{backEnd, hostSide}})
	if err != nil {
		return nil, err
	}
	control.Close() // otherwise a QEMU that has exited would still seem to be listening
	if m.Saved != nil {
		err = monitor{vm}.load(ctx, *m.Saved, ram)
	} else if m.Shared {
		err = waitUntilStarted(ctx, vm)
	}
	if err == nil {
		err = os.Rename(starting, vm.Path(vmm.SocketName))
	}
	// A boot that has failed already may have lost its directory. The caller sees that exit like any later one.
	if err != nil && (m.Saved != nil || !errors.Is(err, fs.ErrNotExist)) {
		vm.Kill()
		<-vm.Done()
		return nil, err
	}
	return vm, nil
}

// waitUntilStarted waits for QEMU to answer a command, which it does only once it has opened its disks.
func waitUntilStarted(ctx context.Context, vm *vmm.VM) error {
	q, err := dialQMP(ctx, vm.Path(qmpName))
	if err == nil {
		q.close()
	}
	return err
}

// overhead returns what QEMU needs beyond the guest's memory and CPUs: buffers, a pool of threads, the disks'
// cache and any translated code.
func overhead(accel string) vmm.Overhead {
	if accel == vmm.TCG {
		return vmm.Overhead{Memory: 1536 << 20, Threads: 128}
	}
	return vmm.Overhead{Memory: 512 << 20, Threads: 128}
}

// args returns QEMU's command line. Saved memory can be restored only into the same devices, in the same slots.
func (d Driver) args(m vmm.Machine) []string {
	b := d.System.board(d.Choice.Accel == vmm.TCG)
	args := []string{
		d.Binary, "-nodefaults", "-no-user-config", "-display", "none", "-no-reboot",
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		"-machine", d.System.machine + ",memory-backend=ram," + b.options,
		"-accel", d.Choice.Accel, "-cpu", b.cpu, "-smp", strconv.Itoa(m.CPUs),
		"-m", fmt.Sprintf("%dM", m.Memory>>20),
		"-object", fmt.Sprintf("memory-backend-file,id=ram,share=on,size=%d,mem-path=/proc/self/fd/%d", m.Memory, ramFD),
		"-kernel", m.Kernel, "-append", vmm.KernelArgs(b.console, b.kernelArgs...),
		"-chardev", "file,id=console,path=/proc/self/fd/1,append=on", "-serial", "chardev:console",
		"-chardev", fmt.Sprintf("socket,id=qmp,fd=%d,server=on,wait=off", qmpFD), "-mon", "qmp,mode=control",
		"-chardev", fmt.Sprintf("socket,id=vsock,fd=%d", vsockFD),
	}
	args = append(args, b.devices...)
	if d.System.firmware != "" {
		args = append(args, "-bios", d.System.firmware)
	}
	for i, disk := range m.Disks {
		args = append(args,
			"-drive", fmt.Sprintf("id=disk%d,if=none,%s", i, driveOptions(disk, m.Shared)),
			"-device", fmt.Sprintf("virtio-blk-pci,id=%s,drive=disk%d,num-queues=1,disable-legacy=on", diskDevice(i), i))
	}
	// The balloon is never inflated. The guest uses it only to report its free pages.
	args = append(args, "-device", "virtio-balloon-pci,free-page-reporting=on,disable-legacy=on")
	if m.Saved != nil {
		return append(args, "-S", "-incoming", "defer")
	}
	return append(args, "-device", vsockDevice) // last, so that the other devices keep their slots without it
}
