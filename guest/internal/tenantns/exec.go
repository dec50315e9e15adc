//go:build linux

package tenantns

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// Exec starts a program in the tenant's namespaces. If the request is at fault, as with an unknown user,
// the error is a *wire.Failure.
//
// An error means that the program did not run, with one exception: if ctx ends or the launcher dies during Exec,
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

// exec releases the launcher.
func (ns *namespaceSet) exec(ctx context.Context, l *launcher, e wire.Exec) (*Process, error) {
	p, err := ns.newProcess()
	if err != nil {
		ns.launchers.release(l, nil)
		return nil, err
	}
	streams, err := p.openStreams(e)
	defer closeAll(streams)
	if err != nil {
		ns.launchers.release(l, nil)
		p.discard()
		return nil, err
	}
	files := append([]int{p.group.procs}, streams...)
	if e.MergeStderr && e.Terminal == "" {
		files = append(files, streams[1])
	}
	p.main, err = ns.children.Start(func() (int, error) {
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
		p.main.AllowStop()
		return p, nil
	}
	// A process that has not yet executed its program shares the launcher's memory, so the kernel kills both.
	if failure, _ := errors.AsType[*wire.Failure](err); errors.Is(err, errNoReply) || failure != nil && failure.Step == wire.StepFork {
		if p.oomKills() > 0 {
			err = unix.ENOMEM
		}
	}
	if !isFailure(err) {
		p.forker = l.process
	}
	p.discard()
	return nil, err
}

// openStreams creates the pipes that a program needs, and returns the program's ends, even if it fails.
func (p *Process) openStreams(e wire.Exec) (theirs []int, _ error) {
	if e.Terminal != "" {
		return nil, nil
	}
	for fd, ours := range []**os.File{&p.Stdin, &p.Stdout, &p.Stderr} {
		if fd == 2 && e.MergeStderr {
			break
		}
		read, write, err := pipe()
		switch {
		case err != nil:
			return theirs, err
		case fd == 0 && e.EmptyStdin:
			unix.Close(write)
			theirs = append(theirs, read)
		case fd == 0:
			*ours, theirs = pipeEnd(write), append(theirs, read)
		default:
			*ours, theirs = pipeEnd(read), append(theirs, write)
		}
	}
	return theirs, nil
}
