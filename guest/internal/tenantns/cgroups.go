//go:build linux

package tenantns

import (
	"errors"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/cgroup"
)

// newTenantCgroup creates a cgroup whose limits leave memory and process IDs for the operator.
func newTenantCgroup(name string) (cgroup.Group, error) {
	const (
		operatorMemory = 32 << 20
		memoryPerTask  = 256 << 10 // as for a user on Linux, and more than a forked shell uses, so a fork bomb reaches pids.max first
	)
	var machine unix.Sysinfo_t
	if err := unix.Sysinfo(&machine); err != nil {
		return "", err
	}
	total := machine.Totalram * uint64(machine.Unit)
	if total < 2*operatorMemory {
		return "", errors.New("the kernel leaves under 64 MiB of memory; give the session more")
	}
	if err := cgroup.Root.EnableControllers(); err != nil {
		return "", err
	}
	c, err := cgroup.Root.Create(name)
	if err != nil {
		return "", err
	}
	memory := total - total/64 - operatorMemory
	return c, errors.Join(
		c.Set("memory.max", strconv.FormatUint(memory, 10)),
		c.Set("pids.max", strconv.FormatUint(min(memory/memoryPerTask, 1<<20), 10)),
	)
}

// stopCalls sends SIGTERM to every call, and kills the calls that outlast the grace period.
func (ns *namespaceSet) stopCalls(grace time.Duration) {
	paths, _ := filepath.Glob(ns.cgroup.File(callCgroupPrefix + "*"))
	for _, path := range paths {
		terminate(cgroup.Group(path))
	}
	deadline := time.Now().Add(grace)
	for _, path := range paths {
		if call := cgroup.Group(path); !call.WaitEmpty(max(time.Until(deadline), 0)) {
			_ = call.Set("cgroup.kill", "1")
		}
	}
}

// terminate sends SIGTERM to a cgroup's processes, and continues any that are stopped so that they get it.
func terminate(c cgroup.Group) {
	c.Signal(unix.SIGTERM)
	c.Signal(unix.SIGCONT)
}
