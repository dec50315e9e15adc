//go:build linux

package vmm

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A Boot is one cold boot of a guest. It lasts through pauses and restores, so it can span many VMs.
type Boot struct {
	ID         string    `json:"id"`               // random
	Blank      bool      `json:"blank,omitempty"`  // no session has it yet, so it has only a size and a platform
	Moving     bool      `json:"moving,omitempty"` // it only moves its session to another image, and is of no use to a later host
	Time       time.Time `json:"time"`
	Ancestors  []string  `json:"forebears,omitempty"` // the IDs of the boots from which this boot's memory was copied, and the seeds of their stable tokens
	CPUs       int       `json:"cpus"`
	Memory     int64     `json:"memory"`                // in bytes, a whole number of MiB
	Images     []string  `json:"images"`                // the digests of its read-only disks, in order
	ColdReason string    `json:"cold_reason,omitempty"` // why saved memory was not restored instead; cleared by a pause
	Platform   Platform  `json:"platform"`
}

// A Platform is what must stay the same for saved memory to be restored. The VMM's version is checked separately.
// It leaves out the guest's kernel, since a restored guest runs the kernel that is in its memory.
type Platform struct {
	VMM        string `json:"vmm"`
	Accel      string `json:"accel"`
	HostKernel string `json:"host_kernel"`
	CPU        string `json:"cpu"` // the model of the host's CPU, and a digest of its features
}

// PlatformOf describes this host as it would run a guest now.
func PlatformOf(info Info) Platform {
	var host unix.Utsname
	_ = unix.Uname(&host) // fails only for a bad pointer
	return Platform{info.VMM, info.Accel, unix.ByteSliceToString(host.Release[:]), hostCPU()}
}

// CheckSame returns an error that names a way in which the platform has changed.
func (p Platform) CheckSame(now Platform) error {
	for _, part := range [][3]string{
		{"the VMM", p.VMM, now.VMM},
		{"the accelerator", p.Accel, now.Accel},
		{"the host's kernel", p.HostKernel, now.HostKernel},
		{"the host's CPU", p.CPU, now.CPU},
	} {
		if part[1] != part[2] {
			return Changed(part[0], part[1], part[2])
		}
	}
	return nil
}

// Changed returns the error for saved memory that can't be restored because something has changed since the save.
func Changed(what, from, to string) error {
	return fmt.Errorf("%s has changed from %.100s to %.100s", what, from, to)
}

// hostCPU returns the value of Platform.CPU, from the first processor in /proc/cpuinfo.
var hostCPU = sync.OnceValue(func() string {
	keys := []string{"vendor_id", "cpu family", "model", "stepping", "flags", // x86-64
		"CPU implementer", "CPU part", "CPU variant", "CPU revision", "Features"} // arm64
	file, _ := os.Open("/proc/cpuinfo")
	defer file.Close()
	name, digest := "CPU", sha256.New()
	for lines := bufio.NewScanner(file); lines.Scan() && lines.Text() != ""; {
		key, value, _ := strings.Cut(lines.Text(), ":")
		if key = strings.TrimSpace(key); key == "model name" {
			name = strings.TrimSpace(value)
		} else if slices.Contains(keys, key) {
			fmt.Fprintln(digest, key, value)
		}
	}
	return fmt.Sprintf("%s (%.4x)", name, digest.Sum(nil))
})
