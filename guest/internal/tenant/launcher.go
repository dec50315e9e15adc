//go:build linux

package tenant

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// These say how late timers may fire, in nanoseconds.
const (
	// usualTimerSlack is Linux's default. The tenant's programs get it in place of wire.TimerSlack.
	usualTimerSlack = 50_000
	// launcherTimerSlack keeps the Go runtime's monitor thread asleep, which would otherwise wake several times for each
	// call. A launcher has one goroutine and no timers, so it has no use for that thread.
	launcherTimerSlack = uintptr(time.Hour)
)

// setTimerSlack applies to this thread, and to the threads and processes that it starts.
func setTimerSlack(slack uintptr) error { return unix.Prctl(unix.PR_SET_TIMERSLACK, slack, 0, 0, 0) }

// largeRequest is the size in bytes above which a launcher gives its memory back afterwards.
const largeRequest = 128 << 10

// launcher tells the init that it is ready, and then serves requests one at a time. It stays outside the tenant's
// PID namespace, so the tenant can't change what later calls inherit from it.
//
// A request means following the tenant's paths, which can block forever. The init then uses another launcher, and
// kills this one when the request is given up.
func launcher(control *os.File) error {
	debug.SetGCPercent(gcPercent)
	if err := syscall.Setrlimit(unix.RLIMIT_NOFILE, &syscall.Rlimit{Cur: wire.OpenFiles, Max: wire.MaxOpenFiles}); err != nil {
		return err // Go has raised the limit, and programs would inherit that
	}
	if err := cmp.Or(setTimerSlack(usualTimerSlack), wire.WriteOK(control)); err != nil {
		return err
	}
	socket := &fileReceiver{socket: controlFD + 1}
	requests := bufio.NewReader(socket)
	for {
		request, err := wire.Read(requests, 1)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		results, err := serveLaunch(request, socket.files)
		socket.closeFiles()
		if err != nil {
			err = wire.WriteFailure(control, toFailure("", err))
		} else {
			err = wire.WriteOK(control, results...)
		}
		if err != nil {
			return err
		}
		if socket.received > largeRequest {
			debug.FreeOSMemory()
		}
		socket.received = 0
	}
}

func serveLaunch(request []string, files []int) (results []string, _ error) {
	switch kind, args := request[0], request[1:]; {
	case kind == wire.RequestJoin && len(files) == 3:
		return nil, cmp.Or(restrict(wire.ParsePrivileges(args)), join(files[0], files[1], files[2]))
	case kind == wire.RequestPin && len(args) == 1:
		return nil, pinHosts(args[0])
	case kind == wire.RequestRename && len(args) == 2:
		return nil, writeIdentity(wire.Identity{Hostname: args[0], MachineID: args[1]})
	}
	exec, err := wire.ParseExec(request)
	if err != nil {
		return nil, err
	}
	started, err := launch(exec, files)
	return started.Fields(), err
}

// join moves this thread into the tenant's mounts, and its future children into the tenant's PID namespace.
func join(mountNS, pidNS, root int) error {
	if err := cmp.Or(
		unix.Unshare(unix.CLONE_FS), unix.Setns(mountNS, unix.CLONE_NEWNS), unix.Setns(pidNS, unix.CLONE_NEWPID),
		unix.Fchdir(root), unix.Chroot("."),
	); err != nil {
		return fmt.Errorf("join the tenant's namespaces: %w", err)
	}
	return nil
}
