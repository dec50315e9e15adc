//go:build linux

package engine

import (
	"fmt"
	"io/fs"
	"math"
	"path"
	"strings"

	"github.com/waxvm/waxvm/host/internal/vmm"
)

// vmCgroup returns the directory of the cgroup below which VMs run, or "" if they stay in this process's own.
func (e *Engine) vmCgroup() string {
	if e.choice.Jailed {
		return path.Join(vmm.CgroupRoot, "waxvm")
	}
	return e.config.Cgroup
}

// memoryOfHost returns how much memory VMs can have in all: the machine's, or less if their cgroup or one
// above it has a limit. The files are read from root.
func memoryOfHost(root fs.FS, cgroup string) int64 {
	least := int64(math.MaxInt64)
	lower := func(file, format string, unit int64) {
		var limit int64
		text, _ := fs.ReadFile(root, strings.TrimPrefix(file, "/"))
		if _, err := fmt.Sscanf(string(text), format, &limit); err == nil { // no limit is "max", or no file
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
