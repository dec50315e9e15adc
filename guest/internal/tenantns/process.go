//go:build linux

package tenantns

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/cgroup"
	"github.com/waxvm/waxvm/guest/internal/children"
	"github.com/waxvm/waxvm/guest/internal/wire"
)

// A Process is a helper in a cgroup of its own. After Exec, it is the program that the helper has become,
// which is called the main process. The caller of Exec must call WaitEmptyAndRemove.
type Process struct {
	// These are the init's ends of the standard streams. The caller of Exec must close them.
	Stdin, Stdout, Stderr *os.File
	// Env is the environment that the program was started with.
	Env []string
	// TenantPID is the main process's ID in the tenant's PID namespace, as the helper reported it.
	// It means nothing in the init's namespace, so it must never be signalled.
	TenantPID int32

	set       *namespaceSet
	main      *children.Child
	control   *os.File // the helper's socket
	cgroup    cgroup.Group
	usage     *cgroup.Usage
	stuck     chan struct{} // closed if the main process survives Kill
	markStuck func()        // closes stuck, once

	isolations int // how many times Isolate has been called
}

// helperStartTimeout bounds a helper's start. Its Go runtime reads the tenant's /sys, which the tenant can
// make hang.
const helperStartTimeout = 20 * time.Second

// errHelperDied means that a helper died or stalled before it had run anything.
var errHelperDied = errors.New("the tenant killed or stalled the helper that starts each call")

// newHelper starts a helper, and returns when it is ready for a request.
func (ns *namespaceSet) newHelper() (_ *Process, err error) {
	p := &Process{set: ns, stuck: make(chan struct{})}
	p.markStuck = sync.OnceFunc(func() { close(p.stuck) })
	defer func() {
		if err != nil {
			p.discard()
		}
	}()
	var theirs [3]*os.File
	for fd, ours := range []**os.File{&p.Stdin, &p.Stdout, &p.Stderr} {
		if *ours, theirs[fd], err = pipe(fd != 0); err != nil {
			return nil, err
		}
		defer theirs[fd].Close()
	}
	if p.main, p.control, err = ns.spawn(theirs); err != nil {
		return nil, err
	}
	if p.cgroup, err = ns.cgroup.Create(fmt.Sprint(callCgroupPrefix, ns.helpersStarted.Add(1))); err != nil {
		return nil, err
	}
	p.usage = p.cgroup.OpenUsage()
	// The helper joins its cgroup only after its runtime has started its threads. That lets a call run even
	// when the tenant is at its limits.
	ctx, cancel := context.WithTimeout(context.Background(), helperStartTimeout)
	defer cancel()
	ready, err := p.readReply(ctx)
	if err != nil || len(ready) != 1 {
		return nil, helperError(err)
	}
	pid, err := strconv.ParseUint(ready[0], 10, 31)
	if err != nil {
		return nil, errHelperDied
	}
	p.TenantPID = int32(pid)
	err = errHelperDied
	p.main.WhileUnreaped(func() { err = p.cgroup.Add(p.main.PID) })
	return p, err
}

// helperError returns err if the helper itself reported it, and otherwise errHelperDied.
func helperError(err error) error {
	if _, reported := errors.AsType[*wire.Failure](err); reported {
		return err
	}
	return errHelperDied
}

// discard kills a helper that will not become a program, and frees its resources.
func (p *Process) discard() {
	for _, file := range []*os.File{p.Stdin, p.Stdout, p.Stderr, p.control} {
		file.Close()
	}
	if p.main != nil {
		p.main.Signal(unix.SIGKILL)
	}
	if p.usage != nil {
		go func() {
			p.Kill()
			p.WaitEmptyAndRemove()
		}()
	}
}

// request sends a request to a helper, and returns the helper once it has replied. For an Exec, that reply
// comes before the program runs. The tenant can kill a waiting helper, so request tries a few helpers before
// it fails.
func (n *Namespaces) request(ctx context.Context, fields []string) (p *Process, err error) {
	for range 4 {
		if p, err = n.takeHelper(ctx); err != nil {
			if ctx.Err() != nil || errors.Is(err, ErrStopped) {
				return nil, err
			}
			continue
		}
		_ = wire.Write(p.control, fields...) // if this fails, so does reading the reply
		if p.Env, err = p.readReply(ctx); err == nil {
			return p, nil
		}
		outOfMemory := p.oomKills() > 0
		p.discard()
		err = helperError(err)
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case outOfMemory:
			return nil, unix.ENOMEM
		case !errors.Is(err, errHelperDied):
			return nil, err
		}
	}
	return nil, err
}

// runHelper has a helper serve a request that is complete with its first reply.
func (n *Namespaces) runHelper(ctx context.Context, fields ...string) error {
	p, err := n.request(ctx, fields)
	if err == nil {
		p.discard()
	}
	return err
}

// readReply waits for the helper's next reply. If ctx ends first, the helper's socket is closed.
func (p *Process) readReply(ctx context.Context) ([]string, error) {
	stopClosing := context.AfterFunc(ctx, func() { p.control.Close() })
	defer stopClosing()
	return wire.ReadReply(p.control, 0)
}

// Exec starts a program in the tenant's namespaces. If the request is at fault, as with an unknown user,
// the error is a *wire.Failure.
//
// The helper's socket shows three steps, and the program runs only after the third:
//
//  1. The helper says that it is ready. newHelper reads this, usually long before Exec is called.
//  2. The helper gets the request, switches to the user and directory, and replies with the program's
//     environment. request reads this. A helper that dies earlier has run nothing, so another can be tried.
//  3. The helper calls exec, which closes the socket, so Exec reads EOF. If exec fails, a Failure comes instead.
//
// An error means that the program did not run, with one exception: if ctx ends during Exec, the program may
// have started, and is killed.
func (n *Namespaces) Exec(ctx context.Context, e wire.Exec) (*Process, error) {
	n.waitForSystemd(ctx)
	p, err := n.request(ctx, n.Defaults().apply(e).Fields())
	if err != nil {
		return nil, err
	}
	_, err = p.readReply(ctx) // step 3
	if _, refused := errors.AsType[*wire.Failure](err); refused {
		p.discard()
		return nil, err
	}
	if !errors.Is(err, io.EOF) && ctx.Err() != nil {
		p.discard()
		return nil, context.Cause(ctx)
	}
	p.main.AllowStop()
	return p, nil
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
		CPUTime:        p.usage.CPUTime(),
		PeakMemory:     p.usage.PeakMemory(),
	}
}

// oomKills counts the kills for lack of memory in the process's cgroup, by the kernel and by the init.
func (p *Process) oomKills() int64 {
	kills := p.usage.OOMKills()
	if p.set.oom.Killed(p.cgroup) {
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
	if !running {
		p.cgroup.Signal(signal)
	}
}

// SignalMain signals only the main process.
func (p *Process) SignalMain(signal unix.Signal) { p.main.Signal(signal) }

// Isolate moves the main process to a new cgroup inside its own, and returns that cgroup. From then on it holds
// what the main process starts, and not what was running before. Isolate must not be called concurrently.
func (p *Process) Isolate() (cgroup.Group, error) {
	for _, earlier := range p.cgroup.Tree() {
		if earlier != p.cgroup {
			earlier.Remove() // if it is empty
		}
	}
	p.isolations++
	group, err := p.cgroup.Create(fmt.Sprint("turn-", p.isolations))
	if err == nil {
		p.main.WhileUnreaped(func() { err = group.Add(p.main.PID) })
	}
	return group, err
}

// Kill kills every process in the cgroup. It returns when they are gone, or after a few seconds.
func (p *Process) Kill() { p.KillGroup(p.cgroup) }

// KillGroup is like Kill, but for a cgroup that Isolate has returned.
func (p *Process) KillGroup(group cgroup.Group) {
	group.Kill()
	if !p.main.Wait(cgroup.KillTimeout) {
		p.markStuck()
	}
}

// WaitEmptyAndRemove waits for any background processes in the cgroup to exit, and then removes the cgroup.
// The wait has no limit, but a concurrent Kill ends it by killing those processes.
func (p *Process) WaitEmptyAndRemove() {
	const cleanupDelay = 10 * time.Millisecond // lets the call's result go out first
	p.set.preforkAfter(cleanupDelay)
	time.Sleep(cleanupDelay)
	p.control.Close()
	p.usage.Close()
	if errors.Is(unix.Rmdir(string(p.cgroup)), unix.EBUSY) {
		p.cgroup.WaitEmpty(-1)
		p.cgroup.Remove()
	}
}
