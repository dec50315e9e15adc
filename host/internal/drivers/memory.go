//go:build linux

package drivers

import (
	"fmt"
	"io/fs"
	"math"
	"os"
	"path"
	"strings"

	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/host/internal/vmm/firecracker"
)

// TotalMemory returns how much memory the VMs can have in all.
func (d *Driver) TotalMemory() int64 {
	cgroup := d.cgroup
	if d.info.Jailed {
		cgroup = path.Join(vmm.CgroupRoot, firecracker.CgroupParent)
	}
	return memoryOfHost(os.DirFS("/"), cgroup)
}

// memoryOfHost returns the machine's memory, or less if the VMs' cgroup or a cgroup above it has a limit.
// An empty cgroup means this process's own. The files are read from root.
func memoryOfHost(root fs.FS, cgroup string) int64 {
	least := int64(math.MaxInt64)
	lower := func(file, format string, unit int64) {
		var limit int64
		text, _ := fs.ReadFile(root, strings.TrimPrefix(file, "/"))
		if _, err := fmt.Sscanf(string(text), format, &limit); err == nil { // a cgroup without a limit has "max", or no file
			least = min(least, limit*unit)
		}
	}
	lowerAlong := func(dir, file string) {
		for ; strings.HasPrefix(dir, vmm.CgroupRoot); dir = path.Dir(dir) {
			lower(path.Join(dir, file), "%d", 1)
		}
	}
	lower("/proc/meminfo", "MemTotal: %d kB", 1<<10)
	var own []byte
	if cgroup == "" {
		own, _ = fs.ReadFile(root, "proc/self/cgroup")
	}
	lowerAlong(cgroup, "memory.max")
	for line := range strings.Lines(string(own)) {
		if dir, v2 := strings.CutPrefix(strings.TrimSpace(line), "0::"); v2 {
			lowerAlong(path.Join(vmm.CgroupRoot, dir), "memory.max")
		} else if _, dir, v1 := strings.Cut(dir, ":memory:"); v1 {
			lowerAlong(path.Join(vmm.CgroupRoot, "memory", dir), "memory.limit_in_bytes")
		}
	}
	return least >> 20 << 20 // whole MiB, as specs are
}
