//go:build linux

package vmm

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// CgroupRoot is where cgroup v2 is mounted.
const CgroupRoot = "/sys/fs/cgroup"

// Controllers are the cgroup controllers that limit a VM.
var Controllers = []string{"cpu", "memory", "pids"}

// Overhead is what a VMM may use in addition to its guest's memory and CPUs.
type Overhead struct {
	Memory  int64
	Threads int
}

// DelegatedCgroup returns the parent of this process's cgroup if a service manager has delegated that parent.
// Otherwise it returns "".
func DelegatedCgroup() string {
	text, _ := os.ReadFile("/proc/self/cgroup")
	_, own, _ := strings.Cut(string(text), "0::")
	parent := filepath.Dir(filepath.Join(CgroupRoot, strings.TrimSpace(own)))
	for _, mark := range []string{"user.delegate", "trusted.delegate"} {
		if size, _ := unix.Getxattr(parent, mark, nil); size > 0 {
			return parent
		}
	}
	return ""
}

// PrepareCgroup creates a cgroup if need be, and enables the Controllers for the VMs' cgroups below it.
func PrepareCgroup(path string) error {
	var system unix.Statfs_t
	if unix.Statfs(filepath.Dir(path), &system) != nil || system.Type != unix.CGROUP2_SUPER_MAGIC {
		return fmt.Errorf("%s is not in a cgroup v2", path)
	}
	enable := func(dir string) error {
		err := os.WriteFile(filepath.Join(dir, "cgroup.subtree_control"), []byte("+"+strings.Join(Controllers, " +")), 0)
		switch {
		case errors.Is(err, unix.EBUSY):
			return fmt.Errorf("%w; move the processes in %s to a cgroup below it", err, dir)
		case errors.Is(err, unix.ENOENT):
			return fmt.Errorf("%s lacks one of the controllers %q; delegate them to it", dir, Controllers)
		}
		return err
	}
	if err := os.MkdirAll(path, 0o755); err != nil || enable(path) == nil {
		return err
	}
	return errors.Join(enable(filepath.Dir(path)), enable(path))
}

// LimitCgroup sets a new cgroup's limits to a little more than a guest can make its VMM use.
// If that fails, it removes the cgroup.
func LimitCgroup(path string, m Machine, overhead Overhead) error {
	const period = 100_000 // microseconds
	// The extra 1/32 is for the page tables that map the guest's memory.
	memory := m.Memory + m.Memory/32 + overhead.Memory
	for _, disk := range m.Disks {
		var system unix.Statfs_t
		// A disk on a tmpfs counts as memory, and can't be reclaimed. The same goes for memory that is saved beside it.
		if info, err := os.Stat(disk.Path); disk.Writable && err == nil && unix.Statfs(disk.Path, &system) == nil && system.Type == unix.TMPFS_MAGIC {
			memory += info.Size() + m.Memory
		}
	}
	limits := map[string]string{
		"cpu.max":    fmt.Sprint((m.CPUs+1)*period, period), // one more for the devices
		"memory.max": fmt.Sprint(memory),
		"pids.max":   fmt.Sprint(m.CPUs + overhead.Threads),
	}
	// Swap would leave the guest's memory on the host's disk. A kernel built without swap lacks the file.
	if _, err := os.Stat(filepath.Join(path, "memory.swap.max")); !errors.Is(err, os.ErrNotExist) {
		limits["memory.swap.max"] = "0"
	}
	for file, limit := range limits {
		if err := os.WriteFile(filepath.Join(path, file), []byte(limit), 0); err != nil {
			return errors.Join(err, os.Remove(path))
		}
	}
	return nil
}

// moveToNewCgroup puts the VM's processes in a new cgroup, with limits.
func (vm *VM) moveToNewCgroup(m Machine, overhead Overhead) (err error) {
	if vm.Cgroup, err = os.MkdirTemp(m.Cgroup, "vm-"); err != nil {
		return err
	}
	err = LimitCgroup(vm.Cgroup, m, overhead)
	for _, p := range vm.processes {
		err = errors.Join(err, os.WriteFile(filepath.Join(vm.Cgroup, "cgroup.procs"), fmt.Append(nil, p.PID), 0))
	}
	return err
}

// removeCgroup removes the VM's cgroup, and waits a while for a busy one to empty.
// On some kernels, one of KVM's kernel threads leaves the cgroup only after the VMM has exited.
func (vm *VM) removeCgroup() {
	if vm.Cgroup == "" {
		return
	}
	// The kernel signals POLLPRI on this file if the cgroup has emptied since the file was last read.
	events, err := unix.Open(filepath.Join(vm.Cgroup, "cgroup.events"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		_ = unix.Rmdir(vm.Cgroup)
		return
	}
	defer unix.Close(events)
	deadline := time.Now().Add(10 * time.Second)
	for {
		_, _ = unix.Pread(events, make([]byte, 64), 0)
		remaining := time.Until(deadline)
		if !errors.Is(unix.Rmdir(vm.Cgroup), unix.EBUSY) || remaining <= 0 {
			return
		}
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(events), Events: unix.POLLPRI}}, int(remaining.Milliseconds())+1)
	}
}
