//go:build linux

// Package tenantns creates the tenant's namespaces and starts processes in them.
//
// "The init" is waxvm-init, the guest's own PID 1, in which this package runs. "The image's init" is a program
// such as systemd that may run as the tenant's PID 1, and identifiers call it imageInit.
//
// The init never enters the tenant's mount or PID namespace, and never follows the tenant's paths. It works
// through four kinds of process, whose code is in package tenant and whose messages are in package wire:
//
//   - The spawner is created in a new user namespace. It forks the other three, and stays outside the tenant's PID
//     namespace, where the tenant can't reach it.
//   - The tenant's PID 1 sets up the tenant's mounts. Then it idles, or becomes the image's init.
//   - A launcher serves [Namespaces.Exec]. It looks up the user, and forks the program without starting a Go runtime.
//     It has the tenant's mounts, but it too stays outside the tenant's PID namespace.
//   - A helper serves one request, such as [Namespaces.FileHelper], inside all of the tenant's namespaces.
//
// All of these are children of the init, and so are the programs, so the init sees their exits directly.
//
// A spawner, its PID 1 and their cgroup make up a namespaceSet. If the spawner or PID 1 dies, all the
// tenant's processes die too, and [Namespaces] builds a new set on the same files.
//
// The cgroups look like this:
//
//	/                 the init, the spawner and the launchers
//	/tenant-N         the limits of the Nth set
//	/tenant-N/call-M  one helper, or one program and all that it starts; a harness has a child for each turn
//	/tenant-N/os      the image's init, if there is one
//
// With containers, the tenant manages /tenant-N itself. The calls are then in /tenant-N/calls, and the image's init in
// /tenant-N/init.scope.
package tenantns

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/waxvm/waxvm/guest/internal/children"
	"github.com/waxvm/waxvm/guest/internal/wire"
)

// ErrStopped is returned by any attempt to start a process after Stop.
var ErrStopped = errors.New("the session is going to sleep")

// ErrInterrupted is wrapped by the error of a start that was cut short through no fault of the request. The program may have run.
var ErrInterrupted = errors.New("its start was cut short")

// Config describes the tenant's namespaces.
type Config struct {
	Identity  wire.Identity
	Defaults  Defaults // the image's
	ImageInit ImageInit
	// Containers gives the tenant netfilter, cgroups of its own, and the wire.ContainerDirs.
	Containers bool
	// ToolPaths are where the tenant sees the disks that Stage puts at wire.StagedTool.
	ToolPaths []string
	// Stage mounts the tenant's disks in the init's mount namespace. It is called once, with the descriptor
	// of a user namespace that has the tenant's ID mapping.
	Stage func(userNS int) error
}

// Namespaces is where the tenant's processes run. It is safe for concurrent use.
type Namespaces struct {
	config    Config
	children  *children.Table
	imageInit string                   // the path of the image's init, if that was asked for
	env       atomic.Pointer[[]string] // set by SetEnv

	sessionDefaults atomic.Pointer[Defaults]          // set by SetDefaults
	tokens          atomic.Pointer[map[string]string] // set by SetTokens

	mu        sync.Mutex
	prepared  *namespaceSet // by Prepare, until Start
	current   *namespaceSet
	setsBuilt int
	stopped   bool

	earlyExits   int   // how many times in a row the image's init has exited early
	imageInitErr error // why the image's init is not running
}

// Prepare does the part of Start that needs no Config. From then on, nothing else may wait for the init's children.
func Prepare() (n *Namespaces, err error) {
	n = &Namespaces{children: children.Watch()}
	n.SetEnv(nil)
	n.SetDefaults(Defaults{})
	n.prepared, err = n.prepareSet()
	return n, err
}

// Start completes the namespaces. It must precede any other method.
func (n *Namespaces) Start(config Config) error {
	n.config, n.imageInit = config, config.ImageInit.Path
	_, err := n.liveSet()
	return err
}

// prepareSet returns a set that has yet to be started.
func (n *Namespaces) prepareSet() (*namespaceSet, error) {
	if ns := n.prepared; ns != nil {
		n.prepared = nil
		return ns, nil
	}
	n.setsBuilt++
	return newNamespaceSet(n.children, fmt.Sprintf("tenant-%d", n.setsBuilt))
}

// liveSet returns the current set of namespaces. If that set is dying, liveSet builds a new one.
func (n *Namespaces) liveSet() (*namespaceSet, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.stopped && n.current != nil {
		if !n.current.dying() {
			return n.current, nil
		}
		n.handleImageInitExit(n.current)
	}
	if n.stopped {
		return nil, ErrStopped
	}
	ns, err := n.prepareSet()
	if err == nil {
		err = ns.start(n.config)
	}
	if err != nil {
		return nil, err
	}
	n.current = ns
	n.config.Stage = nil // the mounts stay staged for later sets
	if ns.imageInitErr != nil {
		n.disableImageInit(ns.imageInitErr)
	}
	go n.rebuildOnDeath(ns)
	return ns, nil
}

// rebuildOnDeath waits for a set to die, and then builds the next.
func (n *Namespaces) rebuildOnDeath(ns *namespaceSet) {
	select {
	case <-ns.pid1.Exited():
	case <-ns.spawner.Exited():
		if err := ns.spawnerFailure(); err != nil {
			slog.Error(err.Error())
		}
	}
	ns.destroy()
	switch _, err := n.liveSet(); {
	case ns.restarted.Load():
	case err == nil:
		slog.Warn("the tenant's namespaces died and were rebuilt")
	case !errors.Is(err, ErrStopped):
		slog.Error("the tenant's namespaces died and can't be rebuilt", "error", err)
	}
}

// Restart kills every process of the tenant, calls change, and builds new namespaces. Meanwhile, whatever needs the
// namespaces waits. If change fails, they stay down as after Stop.
func (n *Namespaces) Restart(change func() error) error {
	if err := n.killAndChange(change); err != nil {
		return err
	}
	_, err := n.liveSet()
	return err
}

func (n *Namespaces) killAndChange(change func() error) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.stopped {
		return ErrStopped
	}
	n.current.restarted.Store(true)
	n.current.imageInitStarted = time.Time{} // its exit is no crash
	n.current.destroy()
	n.enableImageInit() // the change may repair it
	err := change()
	n.stopped = err != nil
	return err
}

// Stop ends every process of the tenant, first with SIGTERM and after the grace period with SIGKILL.
// Under systemd, only the calls are ended that way, and systemd then stops its own units.
func (n *Namespaces) Stop(grace time.Duration) {
	n.mu.Lock()
	ns := n.current
	n.stopped = true
	n.mu.Unlock()

	if ns.systemd != nil {
		ns.stopCalls(grace) // first, since calls may need the units until they end
		ns.systemd.PowerOff(n.config.ImageInit.Grace)
	} else {
		terminate(ns.cgroup)
		ns.cgroup.WaitEmpty(grace)
	}
	ns.destroy()
}
