//go:build linux

// Package vmm is what the VMM drivers share: the machine that they are asked for, and the processes
// that they run for it. Nothing above this package knows which VMM runs.
package vmm

import (
	"context"
	"os"
	"strings"
)

// A Driver starts VMs with one VMM.
type Driver interface {
	// Start returns a VM that is booting, or that is held with the memory that was saved.
	// If it fails, no process is left.
	Start(ctx context.Context, m Machine) (*VM, error)
}

// Info says how VMs are run.
type Info struct {
	VMM       string `json:"vmm"`
	Accel     string `json:"accel"`      // KVM or TCG
	VMMReason string `json:"vmm_reason"` // why this one was chosen, for people

	Jailed     bool   `json:"jailed"`
	JailReason string `json:"jail_reason"` // why, or why not
}

// The accelerators.
const (
	KVM = "kvm"
	TCG = "tcg" // QEMU's emulation
)

// SocketName is the Unix socket, in Machine.Dir, that leads to the guest's vsock ports.
// A VM that lacks it was never started in full.
const SocketName = "vsock.sock"

// KernelArgs returns the arguments that the guest needs on any VMM, then the driver's own,
// and then those in WAXVM_KERNEL_ARGS.
func KernelArgs(console string, own ...string) string {
	return strings.TrimSpace("console=" + console + " quiet panic=-1 root=/dev/vdb rootfstype=ext4 ro init=/init " +
		"swiotlb=noforce rcupdate.rcu_expedited=1 waxvm=guest " + strings.Join(own, " ") + " " + os.Getenv("WAXVM_KERNEL_ARGS"))
}

// Machine is a VM to start. Its paths are absolute.
type Machine struct {
	Boot
	Saved        *Saved // what to restore, or nil
	Dir          string // an empty directory for the VM's sockets and record, removed after it exits
	Kernel       string
	Disks        []Disk   // in the guest, vda, vdb and so on
	Console      *os.File // open for appending; takes the serial port and the VMM's own messages
	Lock         *os.File // becomes the VMM's stdin, so that it holds the lock for as long as it lives
	Cgroup       string   // if set, a VM that has no jail gets a cgroup below this one
	ThrowawayDir string   // if set, this directory is deleted and the VM killed should this process die
}

// Disk is a raw disk image.
type Disk struct {
	Path     string
	Writable bool
}
