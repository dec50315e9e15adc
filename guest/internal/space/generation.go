//go:build linux

package space

import (
	"cmp"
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

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// A generation is one life of the space, which lasts as long as its spawner and its PID 1.
type generation struct {
	children  *children
	cgroup    cgroup
	spawner   *child
	requests  *os.File // the spawner's socket
	reaper    *child
	lifeline  *os.File // the reaper's socket: it exits when this closes
	helpers   atomic.Int64
	thrashing thrashing
	spares
	destroy func()

	initStarted time.Time // when the reaper became the image's init, if it did
	initErr     error     // why it did not
	systemd     *systemd  // nil unless that is the init
}

// runtimeEnv keeps the Go runtime small and quiet in processes that do almost nothing.
var runtimeEnv = []string{"GOMAXPROCS=1", "GOGC=off", "GODEBUG=asyncpreemptoff=1,containermaxprocs=0,updatemaxprocs=0"}

func build(children *children, name string, config Config) (*generation, error) {
	g := &generation{children: children}
	g.destroy = sync.OnceFunc(g.teardown)
	var err error
	if g.cgroup, err = newTenantCgroup(name); err != nil {
		return nil, fmt.Errorf("limit the tenant's cgroup: %w", err)
	}
	for _, step := range []struct {
		name string
		run  func() error
	}{
		{"start the spawner in a user namespace", func() error { return g.startSpawner(config) }},
		{"stage the tenant's mounts", func() error { return g.stage(config.Stage) }},
		{"link the tenant's network to the init's", g.linkNetwork},
		{"start the tenant's PID 1", func() error { return g.startReaper(config) }},
	} {
		if err := step.run(); err != nil {
			// A spawner that gives up takes its namespaces along, which fails whichever step is under way.
			err = cmp.Or(g.lastWords(), fmt.Errorf("%s: %w", step.name, err))
			g.destroy()
			return nil, err
		}
	}
	g.prepareSpare()
	go g.watchMemory()
	return g, nil
}

func (g *generation) startSpawner(config Config) error {
	ours, theirs, err := socketPair()
	if err != nil {
		return err
	}
	defer theirs.Close()
	g.requests = ours
	cgroupDir, err := os.Open(string(g.cgroup))
	if err != nil {
		return err
	}
	defer cgroupDir.Close()

	args := []string{wire.RoleSpawner}
	if config.Init.Path != "" {
		args = append(args, wire.MayReboot)
	}
	idMap := []syscall.SysProcIDMap{{ContainerID: 0, HostID: RootID, Size: ids}}
	g.spawner, err = g.children.start(func() (int, error) {
		return syscall.ForkExec(wire.SealedDir+"/"+wire.Binary, args, &syscall.ProcAttr{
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
	// Being born in the tenant's cgroup made that the root of its cgroup namespace.
	// It must not stay under the tenant's limits.
	if err := rootCgroup.admit(g.spawner.pid); err != nil {
		return err
	}
	return g.cgroup.shareControllers()
}

func (g *generation) stage(stage func(userNS int) error) error {
	if stage == nil {
		return nil
	}
	userNS, err := unix.Open(fmt.Sprintf("/proc/%d/ns/user", g.spawner.pid), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(userNS)
	return stage(userNS)
}

func (g *generation) startReaper(config Config) error {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	if g.reaper, g.lifeline, err = g.spawn([3]*os.File{null, null, null}); err != nil {
		return err
	}
	f := wire.Furnishing{Hostname: config.Hostname, WorkingDir: config.Defaults.Dir, ToolPaths: config.ToolPaths, Init: config.Init.Path, MachineID: config.Init.MachineID}
	if f.Init != "" {
		f.Console, err = openConsole(g.reaper.exited)
		if err := errors.Join(err, g.delegate()); err != nil {
			return err
		}
	}
	// If it has failed already, its reply says why.
	_ = wire.Write(g.lifeline, f.Fields()...)
	warnings, err := wire.ReadReply(g.lifeline, 0)
	for _, warning := range warnings {
		slog.Warn(warning)
	}
	if err != nil || f.Init == "" {
		return err
	}
	return g.startInit()
}

// spawn has the spawner start a process with the given streams, and returns it and its socket.
func (g *generation) spawn(stdio [3]*os.File) (*child, *os.File, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, nil, err
	}
	defer theirs.Close()
	c, err := g.children.start(func() (int, error) {
		if err := sendFiles(g.requests, stdio[0], stdio[1], stdio[2], theirs); err != nil {
			return 0, err
		}
		reply, err := wire.ReadReply(g.requests, 1)
		if err != nil {
			return 0, err
		}
		return strconv.Atoi(reply[0])
	})
	if err != nil {
		ours.Close()
		return nil, nil, err
	}
	return c, ours, nil
}

// lastWords stops listening to the spawner, and returns the failure that it had reported, if any.
func (g *generation) lastWords() error {
	_ = control(g.requests, func(fd int) error { return unix.Shutdown(fd, unix.SHUT_RD) }) // so the read can't wait
	_, err := wire.ReadReply(g.requests, 0)
	if failure, ok := errors.AsType[*wire.Failure](err); ok {
		return fmt.Errorf("the spawner gave up: %w", failure)
	}
	return nil
}

// dying reports whether the spawner has exited or the tenant's PID 1 has begun to.
// Either is the end of all the tenant's processes.
func (g *generation) dying() bool {
	select {
	case <-g.spawner.exited:
		return true
	default:
		return g.reaper.exiting() || g.systemd.inLastStage()
	}
}

func (g *generation) teardown() {
	g.stopSpares()
	g.cgroup.kill()
	for _, c := range []*child{g.spawner, g.reaper} {
		if c != nil {
			c.signal(unix.SIGKILL)
			c.await(killPatience)
		}
	}
	g.requests.Close()
	g.lifeline.Close()
	g.cgroup.remove()
}
