//go:build linux

package tenantns

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// Exec starts a program in the tenant's namespaces. If the request is at fault, as with an unknown user,
// the error is a *wire.Failure.
//
// An error means that the program did not run, unless it is ErrInterrupted or ctx has ended. Then
// the program may have started, and is killed.
func (n *Namespaces) Exec(ctx context.Context, e wire.Exec) (p *Process, err error) {
	n.waitForSystemd(ctx)
	e = n.Defaults().apply(e)
	err = n.withLauncher(ctx, func(ns *namespaceSet, l *launcher) (err error) {
		p, err = ns.exec(ctx, l, e)
		return err
	})
	return p, err
}

// exec has a launcher start a program in a cgroup of its own. It releases the launcher, whether or not that works.
func (ns *namespaceSet) exec(ctx context.Context, l *launcher, e wire.Exec) (*Process, error) {
	p, err := ns.newProcess()
	if err != nil {
		ns.launchers.release(l, nil)
		return nil, err
	}
	files := []int{p.group.procs}
	if e.Terminal == "" {
		streams, err := p.openStreams(e.EmptyStdin, e.MergeStderr)
		if err != nil {
			ns.launchers.release(l, nil)
			p.discard()
			return nil, err
		}
		defer unix.Close(streams[0])
		files = append(files, streams[:]...)
	}
	p.main, err = ns.children.StartProgram(func() (int, error) {
		reply, err := l.request(ctx, e.Fields(), files)
		if err != nil {
			return 0, err
		}
		started, err := wire.ParseStarted(reply)
		p.TenantPID, p.Env = int32(started.TenantPID), started.Env
		return started.PID, err
	})
	ns.launchers.release(l, err)
	if err == nil {
		return p, nil
	}
	// A process that has not yet executed its program shares the launcher's memory. So the kernel's OOM killer
	// kills both, and counts that against the launcher's cgroup. Nothing else kills the launcher of a live set.
	failure, _ := errors.AsType[*wire.Failure](err)
	if errors.Is(err, errMayHaveRun) && !ns.dying() && ns.cgroup.Counter("memory.events", "oom") > 0 ||
		failure != nil && failure.Step == wire.StepFork && p.oomKills() > 0 {
		err = unix.ENOMEM
	}
	p.discard()
	return nil, err
}
