//go:build linux

package doctor

import (
	"io/fs"
	"strings"

	"github.com/waxvm/waxvm/host/internal/drivers"
	"github.com/waxvm/waxvm/host/internal/vmm"
)

// machineFiles is the root directory of the machine that runs the guests. The checks in this file
// read its /proc and /sys, and follow Firecracker's docs/prod-host-setup.md.
type machineFiles struct{ fs.FS }

// text returns a file's contents without surrounding white space, or "" if this kernel lacks the file.
func (m machineFiles) text(path string) string {
	text, _ := fs.ReadFile(m, path)
	return strings.TrimSpace(string(text))
}

func (d *Diagnosis) checkMachine(m machineFiles, arch string) {
	d.checkSwap(m)
	d.checkSMT(m)
	if d.Accel == vmm.KVM && arch == "amd64" {
		d.checkLinux61(m)
	}
}

func (d *Diagnosis) checkSwap(m machineFiles) {
	_, areas, _ := strings.Cut(m.text("proc/swaps"), "\n") // the first line is a heading
	if areas == "" {
		d.add("swap", drivers.Passed, "off")
		return
	}
	d.add("swap", drivers.Warning, "swap is on, so the memory of a VM that has no cgroup can be left on the host's disk; run swapoff -a, or encrypt the swap")
}

func (d *Diagnosis) checkSMT(m machineFiles) {
	if m.text("sys/devices/system/cpu/smt/active") != "1" {
		d.add("smt", drivers.Passed, "off")
		return
	}
	d.add("smt", drivers.Warning, "SMT is on, so a guest may spy on whatever shares its core; if guests must be kept apart, boot with nosmt")
}

// checkLinux61 looks for a regression on x86-64. To create a VM, KVM moves a thread to the VMM's cgroup,
// which in Linux 6.1 takes a slow lock. The cure is to make that lock fast, or to do without the thread.
func (d *Diagnosis) checkLinux61(m machineFiles) {
	release := m.text("proc/sys/kernel/osrelease")
	quickLock := strings.Contains(m.text("proc/self/mounts"), "favordynmods")
	noThread := m.text("sys/module/kvm/parameters/nx_huge_pages") == "never"
	if !strings.HasPrefix(release, "6.1.") || quickLock || noThread {
		d.add("linux", drivers.Passed, release)
		return
	}
	cure := "run mount -o remount,favordynmods " + vmm.CgroupRoot
	if m.text("sys/devices/system/cpu/vulnerabilities/itlb_multihit") == "Not affected" { // or else the thread is needed
		cure = "load the module kvm with nx_huge_pages=never, or " + cure
	}
	d.add("linux", drivers.Warning, "Linux "+release+" is slow to create VMs; "+cure)
}
