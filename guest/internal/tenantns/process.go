//go:build linux

package tenantns

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/cgroup"
	"github.com/waxvm/waxvm/guest/internal/children"
)

// A Process is a program or a helper, which is called the main process, in a cgroup of its own. The caller of Exec
// must call WaitEmptyAndRelease.
type Process struct {
	// These are the init's ends of the program's pipes, or nil for a pipe that wasn't asked for. The caller of Exec
	// must close them. Stdout and Stderr don't end before WaitEmptyAndRelease.
	Stdin, Stdout, Stderr *os.File
	// Env is the environment that the program was started with.
	Env []string
	// TenantPID is the program's ID in the tenant's PID namespace.
	// It means nothing in the init's namespace, so it must never be signalled.
	TenantPID int32

	set       *namespaceSet
	main      *children.Child
	writeEnds []int    // of Stdout and Stderr
	control   *os.File // a helper's socket
	group     *callGroup
	stuck     chan struct{} // closed if the main process survives Kill
	markStuck func()        // closes stuck, once

	isolations int // how many times Isolate has been called

	mu       sync.Mutex
	spent    bool // the cgroup has been killed or divided, so no other Process may get it
	released bool // the cgroup may belong to another Process
}

// newProcess returns a Process that has only its cgroup.
func (ns *namespaceSet) newProcess() (*Process, error) {
	group, err := ns.groups.take()
	if err != nil {
		return nil, err
	}
	p := &Process{set: ns, group: group, stuck: make(chan struct{})}
	p.markStuck = sync.OnceFunc(func() { close(p.stuck) })
	return p, nil
}

// discard kills a helper, or what is left of a failed start, and frees its resources.
func (p *Process) discard() {
	for _, file := range []*os.File{p.Stdin, p.Stdout, p.Stderr, p.control} {
		file.Close()
	}
	if p.main != nil {
		p.main.Signal(unix.SIGKILL)
	}
	go func() {
		p.Kill()
		killUntilRemoved(p.group)
		p.WaitEmptyAndRelease()
	}()
}

// A removableGroup is the part of a callGroup that killUntilRemoved needs.
type removableGroup interface {
	rmdir() error
	killAgain()
}

// killUntilRemoved removes a cgroup that has been killed. A launcher's child outlives the launcher, and can join the
// cgroup after any kill. Only the removal keeps it out, and a child that can't join never runs its program.
func killUntilRemoved(g removableGroup) {
	for errors.Is(g.rmdir(), unix.EBUSY) {
		g.killAgain()
	}
}

// An Exit says how a main process ended, and what its cgroup had used by then.
type Exit struct {
	Status         unix.WaitStatus
	NamespacesDied bool // the process was killed along with the tenant's PID 1
	OOMKills       int64
	CPUTime        time.Duration
	PeakMemory     int64
}

// Wait waits for the main process to exit. It also returns if the process survives Kill, and then reports
// SIGKILL.
func (p *Process) Wait() Exit {
	status := unix.WaitStatus(unix.SIGKILL)
	select {
	case <-p.main.Exited():
		status = p.main.Status()
	case <-p.stuck:
	}
	return Exit{
		Status:         status,
		NamespacesDied: status.Signal() == unix.SIGKILL && p.set.dying() || p.set.systemd.InFinalStage(),
		OOMKills:       p.oomKills(),
		CPUTime:        p.group.usage.CPUTime(),
		PeakMemory:     p.group.usage.PeakMemory(),
	}
}

// oomKills counts the kills for lack of memory in the process's cgroup, by the kernel and by the init.
func (p *Process) oomKills() int64 {
	kills := p.group.usage.OOMKills()
	if p.set.oom.Killed(p.group.Group) {
		kills++
	}
	return kills
}

// Signal signals the process group of the main process. After the main process has exited, Signal signals
// every process that is left in the cgroup.
func (p *Process) Signal(signal unix.Signal) {
	running := false
	p.main.WhileUnreaped(func() {
		running = true
		_ = unix.Kill(-p.main.PID, signal)
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	if !running && !p.released {
		p.group.Signal(signal)
	}
}

// SignalMain signals only the main process.
func (p *Process) SignalMain(signal unix.Signal) { p.main.Signal(signal) }

// Isolate moves the main process to a new cgroup inside its own, and returns that cgroup. From then on it holds
// what the main process starts, and not what was running before. Isolate must not be called concurrently.
func (p *Process) Isolate() (cgroup.Group, error) {
	if !p.spend() {
		return "", os.ErrProcessDone
	}
	for _, earlier := range p.group.Tree() {
		if earlier != p.group.Group {
			earlier.Remove() // if it is empty
		}
	}
	p.isolations++
	group, err := p.group.Create(fmt.Sprint("turn-", p.isolations))
	if err == nil {
		p.main.WhileUnreaped(func() { err = group.Add(p.main.PID) })
	}
	return group, err
}

// Kill kills the main process, and every process in the cgroup. It returns when they are gone, or after a few seconds.
func (p *Process) Kill() {
	if p.spend() {
		p.KillGroup(p.group.Group)
	}
}

// KillGroup is like Kill, but for a cgroup that Isolate has returned.
func (p *Process) KillGroup(group cgroup.Group) {
	if p.main != nil {
		p.main.Signal(unix.SIGKILL) // with containers, the tenant can have moved it out of the cgroup
	}
	group.Kill()
	if p.main != nil && !p.main.Wait(cgroup.KillTimeout) {
		p.markStuck()
	}
}

// spend keeps the cgroup from ever belonging to another Process. It returns false if it is too late for that.
func (p *Process) spend() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spent = true
	return !p.released
}

// WaitEmptyAndRelease waits for any background processes in the cgroup to exit, and then gives up the cgroup.
// The wait has no limit, but a concurrent Kill ends it by killing those processes.
func (p *Process) WaitEmptyAndRelease() {
	closeAll(p.writeEnds)
	sparePipes.refill()
	p.mu.Lock()
	p.released = !p.spent && !p.set.oom.Killed(p.group.Group) && p.group.usage.Reset() && p.set.groups.keep(p.group)
	p.mu.Unlock()
	if p.released {
		return
	}
	p.group.closeFiles()
	if errors.Is(p.group.rmdir(), unix.EBUSY) {
		p.group.WaitEmpty(-1)
		p.group.Remove()
	}
}
