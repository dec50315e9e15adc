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

// delegate lets the tenant create cgroups in c, and move processes among those. The limits of c stay the operator's.
func delegate(c cgroup.Group) error {
	errs := []error{c.Set("cgroup.max.depth", "12"), c.Set("cgroup.max.descendants", "2048")}
	for _, file := range []string{".", "cgroup.procs", "cgroup.threads", "cgroup.subtree_control"} {
		errs = append(errs, os.Chown(c.File(file), wire.RootID, wire.RootID))
	}
	return errors.Join(errs...)
}

// delegateToImageInit moves PID 1 into a cgroup that the tenant may manage. The limits are in its parent and the
// calls are not below it, so the image's init can't raise the limits.
func (ns *namespaceSet) delegateToImageInit(containers bool) error {
	name := "os"
	if containers {
		name = "init.scope" // systemd manages the parent of a cgroup with this name, and runc expects that to be the top
	}
	c, err := ns.cgroup.Create(name)
	if err != nil {
		return err
	}
	return errors.Join(delegate(c), c.Add(ns.pid1.PID))
}

// delegateToContainers lets the tenant manage the top of its own hierarchy, as container engines expect. It must precede
// the first call.
//
// The calls move to a cgroup of the operator's, where the tenant can't create, remove or change any. The tenant
// can't turn off a controller either, since that cgroup uses them. It can move a process out of its call, as an engine
// does with a container that it has forked.
func (ns *namespaceSet) delegateToContainers() error {
	calls, err := ns.cgroup.Create("calls")
	if err != nil {
		return err
	}
	ns.groups.close()
	ns.groups = &callGroups{parent: calls}
	_, err = calls.Create("keep") // only a cgroup that has no child can be removed
	return errors.Join(err, calls.EnableControllers(), ns.groups.prepare(), delegate(ns.cgroup))
}

// stopCalls sends SIGTERM to every call, and kills the calls that outlast the grace period.
func (ns *namespaceSet) stopCalls(grace time.Duration) {
	paths, _ := filepath.Glob(ns.groups.parent.File(callCgroupPrefix + "*"))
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
