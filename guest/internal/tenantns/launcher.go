//go:build linux

package tenantns

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/cgroup"
	"github.com/waxvm/waxvm/guest/internal/children"
	"github.com/waxvm/waxvm/guest/internal/wire"
)

// A launcher is a process that starts programs for the init, one at a time.
type launcher struct {
	process *children.Child
	// The replies come through a pipe. If the init polled the socket, it would wake each time that a request is read.
	socket, pipe *os.File
	replies      *bufio.Reader
}

// launchers are the launchers of a namespaceSet. There is usually one, and requests take turns with it. If no request
// has finished for stallLimit, that launcher may be stuck on one of the tenant's paths, so another is started.
type launchers struct {
	idle     chan *launcher // has room for one
	starting chan struct{}  // is full while a launcher starts
	finished atomic.Int64   // counts requests

	mu  sync.Mutex
	all map[*launcher]bool // nil once the set has been torn down
}

const stallLimit = 100 * time.Millisecond

var (
	// errNotDelivered means that a request never reached a launcher, so it is safe to send again.
	errNotDelivered = errors.New("the process that starts calls has died")
	// errMayHaveRun means that a launcher was sent a request and never replied, so the request must not be repeated.
	errMayHaveRun = fmt.Errorf("%w: the process that starts calls died", ErrInterrupted)
)

func newLaunchers() *launchers {
	return &launchers{idle: make(chan *launcher, 1), starting: make(chan struct{}, 1), all: map[*launcher]bool{}}
}

// spawnLauncher starts a launcher, which is of no use before join.
func (ns *namespaceSet) spawnLauncher() (*launcher, error) {
	socket, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	read, write, err := pipe()
	if err != nil {
		closeAll(socket[:])
		return nil, err
	}
	process, err := ns.spawnWith(wire.RoleLauncher, write, socket[1])
	closeAll([]int{write, socket[1]})
	if err != nil {
		closeAll([]int{read, socket[0]})
		return nil, err
	}
	l := &launcher{process: process, socket: os.NewFile(uintptr(socket[0]), "socket"), pipe: nonblocking(read)}
	l.replies = bufio.NewReader(l.pipe)
	_, err = wire.ReadReply(l.replies, 0) // the launcher has seen nothing of the tenant's yet, so this can't hang
	ns.launchers.mu.Lock()
	defer ns.launchers.mu.Unlock()
	if err != nil || ns.launchers.all == nil {
		l.kill()
		return nil, cmp.Or(err, errNotDelivered)
	}
	ns.launchers.all[l] = true
	return l, nil
}

// join has a new launcher enter the namespaces and the root directory in which the spawner forks.
func (ns *namespaceSet) join(ctx context.Context, l *launcher) error {
	var files []int
	defer func() { closeAll(files) }()
	for _, file := range []struct {
		name  string
		flags int
	}{{"ns/mnt", unix.O_RDONLY}, {"ns/pid_for_children", unix.O_RDONLY}, {"root", unix.O_PATH}} {
		fd, err := ns.openSpawnerFile(file.name, file.flags)
		if err != nil {
			return err
		}
		files = append(files, fd)
	}
	if _, err := l.request(ctx, append([]string{wire.RequestJoin}, ns.privileges.Fields()...), files); err != nil {
		return err
	}
	return ns.raiseOOMScore(l.process)
}

// takeLauncher returns a launcher that is waiting for a request.
func (ns *namespaceSet) takeLauncher(ctx context.Context) (*launcher, error) {
	pool := ns.launchers
	select {
	case l := <-pool.idle:
		return l, nil
	default:
	}
	check := time.NewTicker(stallLimit)
	defer check.Stop()
	var mayStart chan<- struct{} // nil while requests are finishing
	for finished := pool.finished.Load(); ; {
		select {
		case l := <-pool.idle:
			return l, nil
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-check.C:
			mayStart = nil
			if now := pool.finished.Load(); now == finished {
				mayStart = pool.starting
			} else {
				finished = now
			}
		case mayStart <- struct{}{}:
			l, err := ns.spawnLauncher()
			if err == nil {
				if err = ns.join(ctx, l); err != nil {
					pool.discard(l)
				}
			}
			<-pool.starting
			return l, err
		}
	}
}

// request sends a launcher a request with descriptors, and returns the reply. The error is errNotDelivered if the
// request never arrived.
func (l *launcher) request(ctx context.Context, fields []string, files []int) ([]string, error) {
	stopClosing := context.AfterFunc(ctx, func() { l.pipe.Close() })
	var reply []string
	err := wire.Write(&fileSender{l.socket, files}, fields...)
	if err != nil {
		err = fmt.Errorf("%w: %w", errNotDelivered, err)
	} else if reply, err = wire.ReadReply(l.replies, 0); err != nil && !isFailure(err) {
		err = errMayHaveRun
	}
	if !stopClosing() {
		return nil, context.Cause(ctx)
	}
	return reply, err
}

func isFailure(err error) bool {
	_, ok := errors.AsType[*wire.Failure](err)
	return ok
}

// release takes back a launcher whose request has ended with err.
func (pool *launchers) release(l *launcher, err error) {
	if err == nil || isFailure(err) {
		pool.finished.Add(1)
		select {
		case pool.idle <- l:
			return
		default:
		}
	}
	pool.discard(l)
}

// discard kills a launcher. It does not wait.
func (pool *launchers) discard(l *launcher) {
	l.kill()
	go func() {
		if !l.process.Wait(cgroup.KillTimeout) {
			cgroup.AbortHungFUSE()
		}
		pool.mu.Lock()
		defer pool.mu.Unlock()
		delete(pool.all, l)
	}()
}

func (l *launcher) kill() {
	l.process.Signal(unix.SIGKILL)
	l.socket.Close()
	l.pipe.Close()
}

// close kills all launchers and waits for them, since they keep the tenant's mounts busy.
func (pool *launchers) close() {
	pool.mu.Lock()
	all := pool.all
	pool.all = nil
	pool.mu.Unlock()
	for l := range all {
		l.kill()
	}
	deadline := time.Now().Add(cgroup.KillTimeout)
	for l := range all {
		l.process.Wait(time.Until(deadline))
	}
}

// withLauncher calls do, which makes one request. If nothing came of the request, withLauncher tries again a few
// times. The set may have been dying, or the tenant may have killed the new process.
func (n *Namespaces) withLauncher(ctx context.Context, do func(*namespaceSet, *launcher) error) (err error) {
	var ns *namespaceSet
	for range 4 {
		if ns, err = n.liveSet(); err != nil {
			return err
		}
		var l *launcher
		if l, err = ns.takeLauncher(ctx); err == nil {
			err = do(ns, l)
			failure, _ := errors.AsType[*wire.Failure](err)
			if !errors.Is(err, errNotDelivered) && (failure == nil || failure.Step != wire.StepFork) {
				return err
			}
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	if ns.dying() {
		return fmt.Errorf("%w: the tenant's PID 1 died", ErrInterrupted)
	}
	return err
}

// askLauncher has a launcher serve a request that has no descriptors and no results.
func (n *Namespaces) askLauncher(ctx context.Context, fields ...string) error {
	return n.withLauncher(ctx, func(ns *namespaceSet, l *launcher) error {
		_, err := l.request(ctx, fields, nil)
		ns.launchers.release(l, err)
		return err
	})
}
