//go:build linux

// Package vmm has what the VMM drivers share: the description of a machine to start, and the handling
// of a VM's processes. No package above this one knows which VMM is in use.
package vmm

import (
	"context"
	"os"
	"strings"
)

// A Driver starts VMs with one VMM.
type Driver interface {
	// Start returns a VM that is booting. If m.Saved is set, the VM instead has that memory and is frozen.
	// If m.Shared is set, the VMM has opened its disks by then. If Start fails, it leaves no process behind.
	Start(ctx context.Context, m Machine) (*VM, error)
}

// Info says how VMs are run.
type Info struct {
	VMM       string `json:"vmm"`
	Accel     string `json:"accel"`      // KVM or TCG
	VMMReason string `json:"vmm_reason"` // why this VMM was chosen, for people

	Jailed     bool   `json:"jailed"`
	JailReason string `json:"jail_reason"` // why the VMM is jailed, or why it is not
}

// The accelerators.
const (
	KVM = "kvm"
	TCG = "tcg" // QEMU's emulation
)

// SocketName is the Unix socket, in Machine.Dir, that leads to the guest's vsock ports.
// If the socket is missing, the VM never finished starting.
const SocketName = "vsock.sock"

// KernelArgs returns the guest kernel's command line: the arguments that every VMM needs, then the driver's
// own arguments, and then those in WAXVM_KERNEL_ARGS.
func KernelArgs(console string, own ...string) string {
	return strings.TrimSpace("console=" + console + " quiet panic=-1 root=/dev/vdb rootfstype=ext4 ro init=/init " +
		"swiotlb=noforce rcupdate.rcu_expedited=1 waxvm=guest " + strings.Join(own, " ") + " " + os.Getenv("WAXVM_KERNEL_ARGS"))
}

// Machine is a VM to start. Its paths are absolute.
type Machine struct {
	Boot
	Saved        *Saved // what to restore, or nil
	ToSave       bool   // the VM is blank, and will only be saved
	Dir          string // an empty directory for the VM's sockets and record, removed after it exits
	Kernel       string
	Disks        []Disk   // in the guest, vda, vdb and so on
	Console      *os.File // open for appending; receives the serial port's output and the VMM's own messages
	Lock         *os.File // becomes the VMM's stdin, so that the VMM holds the disk's lock until it exits; nil for a blank VM
	Shared       bool     // the disks are on a fleet's volume; see VM.FenceDisk
	Cgroup       string   // if set, a VM that has no jail gets a cgroup below this one
	ThrowawayDir string   // if set, a watchdog deletes this directory and kills the VM when this process dies
}

// Disk is a raw disk image.
type Disk struct {
	Path     string // empty for a placeholder, which a blank VM has until it is given a session's disk
	Writable bool
	Private  bool // it is read-only here, but is a session's own disk, which other users can't read
}

// PlaceholderSize is the size in bytes that a placeholder claims to have. No disk is larger.
// A guest keeps the size that it saw at its boot, so it can then use any disk in the placeholder's place.
const PlaceholderSize = 4 << 40
