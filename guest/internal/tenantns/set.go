//go:build linux

package tenantns

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/cgroup"
	"github.com/waxvm/waxvm/guest/internal/children"
	"github.com/waxvm/waxvm/guest/internal/oom"
	"github.com/waxvm/waxvm/guest/internal/sysfile"
	"github.com/waxvm/waxvm/guest/internal/systemd"
	"github.com/waxvm/waxvm/guest/internal/wire"
)

// A namespaceSet is one set of the tenant's namespaces. It lasts until its spawner or its PID 1 exits.
type namespaceSet struct {
	children *children.Table
	cgroup   cgroup.Group // holds the tenant's limits
	oom      *oom.Killer
	destroy  func() // calls teardown once

	restarted atomic.Bool // Restart has ended it

	spawner       *children.Child
	spawnerSocket *os.File
	spawning      sync.Mutex // allows one request at a time on spawnerSocket
	pid1          *children.Child
	pid1Socket    *os.File // an idle PID 1 exits when this is closed

	launchers *launchers
	groups    *callGroups

	privileges       wire.Privileges
	runsImageInit    bool             // PID 1 has become the image's init
	imageInitStarted time.Time        // when PID 1 became the image's init, or zero
	imageInitErr     error            // why PID 1 could not become the image's init
	systemd          *systemd.Monitor // nil unless the image's init is systemd
}

// runtimeEnv keeps the Go runtime small and quiet in processes that do almost nothing.
var runtimeEnv = []string{"GOMAXPROCS=1", "GOGC=off", "GODEBUG=asyncpreemptoff=1,containermaxprocs=0,updatemaxprocs=0"}

// idMap gives the tenant all of Linux's user and group IDs but one, since the operator needs an ID of its own.
// The tenant goes without 4294967293. It does get the highest ID, 4294967294, which is "nobody" on macOS and NFS.
// Disks hold the tenant's IDs, so they don't depend on this mapping.
var idMap = []syscall.SysProcIDMap{
	{ContainerID: 0, HostID: wire.RootID, Size: highestID - wire.RootID},
	{ContainerID: highestID, HostID: highestID, Size: 1},
}

const highestID = 1<<32 - 2

// newNamespaceSet creates the tenant's cgroup, and those of its namespaces that need no files.
func newNamespaceSet(table *children.Table, name string) (*namespaceSet, error) {
	ns := &namespaceSet{children: table, launchers: newLaunchers()}
	ns.destroy = sync.OnceFunc(ns.teardown)
	var err error
	if ns.cgroup, err = newTenantCgroup(name); err != nil {
		return nil, fmt.Errorf("limit the tenant's cgroup: %w", err)
	}
	ns.groups = &callGroups{parent: ns.cgroup}
	return ns, ns.build(
		buildStep{"start the spawner in a user namespace", ns.startSpawner},
		buildStep{"link the tenant's network to the init's", ns.linkNetwork},
		buildStep{"start a launcher", ns.startFirstLauncher},
		buildStep{"make a cgroup for the first call", ns.groups.prepare})
}

// start creates the other namespaces, and starts the tenant's PID 1.
func (ns *namespaceSet) start(config Config) error {
	ns.privileges = wire.Privileges{Reboot: config.ImageInit.Path != "", Netfilter: config.Containers}
	first := <-ns.launchers.idle
	if err := ns.build(
		buildStep{"stage the tenant's mounts", func() error { return ns.stage(config.Stage) }},
		buildStep{"start the tenant's PID 1", func() error { return ns.startPID1(config) }},
		buildStep{"give the launcher the tenant's namespaces", func() error { return ns.join(context.Background(), first) }},
	); err != nil {
		return err
	}
	ns.launchers.release(first, nil)
	ns.oom = oom.Watch(ns.cgroup, ns.pid1.PID)
	if ns.systemd != nil {
		go ns.keepIdleHelper()
	}
	return nil
}

func (ns *namespaceSet) startFirstLauncher() error {
	l, err := ns.spawnLauncher()
	if err == nil {
		ns.launchers.release(l, nil)
	}
	return err
}

type buildStep struct {
	name string
	run  func() error
}

// build runs steps in order. If one fails, it destroys the set.
func (ns *namespaceSet) build(steps ...buildStep) error {
	for _, step := range steps {
		if err := step.run(); err != nil {
			// If the spawner has failed, its exit broke this step, so its own error is the better one.
			err = cmp.Or(ns.spawnerFailure(), fmt.Errorf("%s: %w", step.name, err))
			ns.destroy()
			return err
		}
	}
	return nil
}

func (ns *namespaceSet) startSpawner() error {
	ours, theirs, err := socketPair()
	if err != nil {
		return err
	}
	defer theirs.Close()
	ns.spawnerSocket = ours
	cgroupDir, err := os.Open(string(ns.cgroup))
	if err != nil {
		return err
	}
	defer cgroupDir.Close()

	ns.spawner, err = ns.children.Start(func() (int, error) {
		return syscall.ForkExec(wire.SealedDir+"/"+wire.Binary, []string{wire.RoleSpawner}, &syscall.ProcAttr{
			Env:   runtimeEnv,
			Files: []uintptr{0, 1, 2, theirs.Fd()},
			Sys: &syscall.SysProcAttr{
				Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNET | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC | unix.CLONE_NEWCGROUP,
				UidMappings: idMap, GidMappings: idMap, GidMappingsEnableSetgroups: true,
				Credential:  &syscall.Credential{},
				UseCgroupFD: true, CgroupFD: int(cgroupDir.Fd()),
			},
		})
	})
	if err != nil {
		return err
	}
	// The spawner started in the tenant's cgroup to make that the root of its cgroup namespace. It must not
	// stay under the tenant's limits.
	if err := cgroup.Root.Add(ns.spawner.PID); err != nil {
		return err
	}
	return ns.cgroup.EnableControllers()
}

// stage calls Config.Stage, if it is set, with the spawner's user namespace.
func (ns *namespaceSet) stage(stage func(userNS int) error) error {
	if stage == nil {
		return nil
	}
	userNS, err := ns.openSpawnerFile("ns/user", unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer unix.Close(userNS)
	return stage(userNS)
}

// openSpawnerFile opens a file in the spawner's directory in /proc.
func (ns *namespaceSet) openSpawnerFile(name string, flags int) (int, error) {
	fd, err := -1, error(unix.ESRCH)
	ns.spawner.WhileUnreaped(func() {
		fd, err = unix.Open(fmt.Sprintf("/proc/%d/%s", ns.spawner.PID, name), flags|unix.O_CLOEXEC, 0)
	})
	return fd, err
}

// startPID1 starts the tenant's PID 1, and waits until it has set up the tenant's mounts and network.
func (ns *namespaceSet) startPID1(config Config) (err error) {
	if ns.pid1, ns.pid1Socket, err = ns.spawn(wire.RolePID1); err != nil {
		return err
	}
	setup := wire.Setup{
		Identity: config.Identity, WorkingDir: config.Defaults.Dir, ToolPaths: config.ToolPaths,
		Containers: config.Containers, ImageInit: config.ImageInit.Path,
	}
	if setup.Containers {
		if err := ns.delegateToContainers(); err != nil {
			return err
		}
	}
	if setup.ImageInit != "" {
		setup.Console, err = openConsole(ns.pid1.Exited())
		if err := errors.Join(err, ns.delegateToImageInit(setup.Containers)); err != nil {
			return err
		}
	}
	// This write fails if PID 1 has already failed, and then its reply says why.
	_ = wire.Write(ns.pid1Socket, setup.Fields()...)
	warnings, err := wire.ReadReply(ns.pid1Socket, 0)
	for _, warning := range warnings {
		slog.Warn(warning)
	}
	if err != nil || setup.ImageInit == "" {
		return err
	}
	return ns.waitForImageInit()
}

// spawn asks the spawner for a process in a role. It returns the process and its control socket.
func (ns *namespaceSet) spawn(role string) (*children.Child, *os.File, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, nil, err
	}
	defer theirs.Close()
	c, err := ns.spawnWith(role, int(theirs.Fd()))
	if err != nil {
		ours.Close()
		return nil, nil, err
	}
	return c, ours, nil
}

// spawnWith is spawn for a process that gets the given descriptors, from 3 on. Its standard streams are /dev/null.
func (ns *namespaceSet) spawnWith(role string, files ...int) (*children.Child, error) {
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(null)
	ns.spawning.Lock()
	defer ns.spawning.Unlock()
	return ns.children.Start(func() (int, error) {
		sender := &fileSender{ns.spawnerSocket, append([]int{null, null, null}, files...)}
		if err := wire.Write(sender, append([]string{role}, ns.privileges.Fields()...)...); err != nil {
			return 0, err
		}
		reply, err := wire.ReadReply(ns.spawnerSocket, 1)
		if err != nil {
			return 0, err
		}
		return strconv.Atoi(reply[0])
	})
}

// spawnerFailure returns the fatal error that the spawner has reported, if any. No reply can be read from
// the spawner afterwards.
func (ns *namespaceSet) spawnerFailure() error {
	_ = sysfile.Control(ns.spawnerSocket, func(fd int) error { return unix.Shutdown(fd, unix.SHUT_RD) }) // so that the read can't block
	_, err := wire.ReadReply(ns.spawnerSocket, 0)
	if failure, ok := errors.AsType[*wire.Failure](err); ok {
		return fmt.Errorf("the spawner gave up: %w", failure)
	}
	return nil
}

// dying reports whether the spawner has exited, or the tenant's PID 1 has begun to exit. In both cases, all
// the tenant's processes are about to die.
func (ns *namespaceSet) dying() bool {
	select {
	case <-ns.spawner.Exited():
		return true
	default:
		return ns.pid1.Exiting() || ns.systemd.InFinalStage()
	}
}

// teardown kills every process in the set, and removes its cgroups.
func (ns *namespaceSet) teardown() {
	ns.cgroup.Kill()
	ns.launchers.close()
	ns.groups.close()
	for _, c := range []*children.Child{ns.spawner, ns.pid1} {
		if c != nil {
			c.Signal(unix.SIGKILL)
			c.Wait(cgroup.KillTimeout)
		}
	}
	ns.spawnerSocket.Close()
	ns.pid1Socket.Close()
	ns.cgroup.Remove()
}
