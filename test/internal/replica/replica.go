//go:build linux

// Package replica runs other guests, as baselines, in a copy of a session's virtual machine.
//
// It reads the configuration of a running session's VMM, and starts the same VMM with other disks.
// A baseline therefore has the product's arguments and devices, even after a driver changes them.
// A replica has no jail or cgroup, and no waxvm host talks to it.
package replica

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/waxvm/waxvm/host"
)

// Guest is the software that a replica boots. Its paths are absolute.
type Guest struct {
	Kernel     string
	Initrd     string   // for a distribution's kernel; waxvm's needs none
	KernelArgs string   // appended to the session's, so they take precedence
	Disks      []string // one for each of the session's disks, from vda on; only the first is writable
}

// A Template is the configuration of a session's VM. It stays valid after the session is removed.
type Template interface {
	// Start boots a guest, with its sockets in the empty directory dir.
	// The guest's serial port and the VMM's messages go to console. The VM is killed when ctx ends.
	Start(ctx context.Context, dir string, guest Guest, console *os.File) (*VM, error)
}

// Source says where to find the VM to copy.
type Source struct {
	VM      host.VM // from the Info of a session that has booted a kernel of its own, on a host whose Blanks is "off"
	Dir     string  // the directory "vm" in that session's directory
	Assets  string
	Scratch string // a directory for files that the template needs for as long as it is used
}

// Capture returns the template of a running VM.
func Capture(ctx context.Context, source Source) (Template, error) {
	switch source.VM.VMM {
	case "qemu":
		return captureQEMU(source)
	case "firecracker":
		return captureFirecracker(ctx, source)
	default:
		return nil, fmt.Errorf("can't copy a VM of %s", source.VM.VMM)
	}
}

// A VM is a running replica.
type VM struct {
	Launched time.Time // just before its first process started
	Socket   string    // the Unix socket that leads to the guest's vsock ports

	kill context.CancelFunc
	done chan struct{}
}

// Done is closed when all the VM's processes have exited.
func (vm *VM) Done() <-chan struct{} { return vm.done }

// Kill ends the VM, and waits for its processes to exit.
func (vm *VM) Kill() {
	vm.kill()
	<-vm.done
}

// A program is one of a VM's processes.
type program struct {
	args  []string
	files []*os.File // its descriptors, from 3 on
}

// launch starts a VM's programs in dir. When one exits, the others are killed.
func launch(ctx context.Context, dir, socket string, console *os.File, programs ...program) (*VM, error) {
	ctx, kill := context.WithCancel(ctx)
	vm := &VM{Launched: time.Now(), Socket: socket, kill: kill, done: make(chan struct{})}
	var running sync.WaitGroup
	for _, p := range programs {
		cmd := exec.CommandContext(ctx, p.args[0], p.args[1:]...)
		cmd.Dir = dir
		cmd.Stdout, cmd.Stderr = console, console
		cmd.ExtraFiles = p.files
		if err := cmd.Start(); err != nil {
			kill()
			running.Wait()
			return nil, err
		}
		running.Go(func() {
			_ = cmd.Wait() // the console explains a failure
			kill()
		})
	}
	go func() {
		running.Wait()
		close(vm.done)
	}()
	return vm, nil
}

func checkDiskCount(guest Guest, want int) error {
	if len(guest.Disks) != want {
		return fmt.Errorf("the guest has %d disks, but the session's VM has %d", len(guest.Disks), want)
	}
	return nil
}
