//go:build linux

package tenantns

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/cgroup"
	"github.com/waxvm/waxvm/guest/internal/wire"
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

// delegate creates a cgroup that the tenant may manage. The limits are in its parent and the calls are its siblings,
// so the tenant can't raise the limits or change the calls' cgroups.
func (ns *namespaceSet) delegate(name string) (cgroup.Group, error) {
	c, err := ns.cgroup.Create(name)
	if err != nil {
		return "", err
	}
	errs := []error{c.Set("cgroup.max.depth", "12"), c.Set("cgroup.max.descendants", "2048")}
	for _, file := range []string{".", "cgroup.procs", "cgroup.threads", "cgroup.subtree_control"} {
		errs = append(errs, os.Chown(c.File(file), wire.RootID, wire.RootID))
	}
	return c, errors.Join(errs...)
}

// delegateToImageInit moves PID 1 into a cgroup that the tenant may manage.
func (ns *namespaceSet) delegateToImageInit() error {
	c, err := ns.delegate("os")
	if err != nil {
		return err
	}
	return c.Add(ns.pid1.PID)
}

// delegateToContainers creates the cgroups under which Docker and Podman put containers when there is no systemd.
// It also lets the tenant move a process out of its call and into a delegated cgroup, as an engine does with
// a container that it has forked. Linux allows that to whoever may write cgroup.procs of the common parent.
func (ns *namespaceSet) delegateToContainers() error {
	errs := []error{os.Chown(ns.cgroup.File("cgroup.procs"), wire.RootID, wire.RootID)}
	for _, name := range []string{"docker", "libpod_parent"} {
		c, err := ns.delegate(name)
		errs = append(errs, err, c.EnableControllers())
	}
	return errors.Join(errs...)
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
