//go:build linux

package tenant

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// spawner forks a process whenever the init names a role, and sends the descriptors for that process. The other
// fields of the request are the tenant's wire.Privileges. The spawner stays outside the tenant's PID namespace, where
// the tenant can't reach it.
func spawner(control *os.File) error {
	// Once this thread has made the PID namespace, all its children are inside. So another thread forks the launchers.
	outside := newThread()
	var outsideErr error
	outside(func() { outsideErr = cmp.Or(confine(), setTimerSlack(launcherTimerSlack)) })
	if err := cmp.Or(outsideErr, confine()); err != nil {
		return err
	}
	socket := &fileReceiver{socket: controlFD}
	for forks := 1; ; forks++ {
		if forks%256 == 0 {
			runtime.GC() // the spawner runs with GOGC=off
		}
		request, err := wire.Read(socket, 2)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		var pid int
		switch role := request[0]; role {
		case wire.RoleLauncher, wire.RoleMover:
			outside(func() { pid, err = fork(wire.SealedDir, role, socket.files) })
		case wire.RolePID1:
			// The init has staged the tenant's mounts by now. The kernel locks their flags as it copies
			// them into the new mount namespace.
			if err := cmp.Or(restrict(wire.ParsePrivileges(request[1:])), unshare()); err != nil {
				return err
			}
			fallthrough
		default:
			pid, err = fork(".", role, socket.files)
		}
		socket.closeFiles()
		if err != nil {
			err = wire.WriteFailure(control, toFailure("", err))
		} else {
			err = wire.WriteOK(control, strconv.Itoa(pid))
		}
		if err != nil {
			return err
		}
	}
}

// newThread starts a thread, and returns a function that runs another function there.
func newThread() func(do func()) {
	work, done := make(chan func()), make(chan struct{})
	go func() {
		runtime.LockOSThread()
		for do := range work {
			do()
			done <- struct{}{}
		}
	}()
	return func(do func()) {
		work <- do
		<-done
	}
}

// unshare creates the tenant's mount and PID namespaces.
func unshare() error {
	if err := unix.Unshare(unix.CLONE_FS | unix.CLONE_NEWNS | unix.CLONE_NEWPID); err != nil {
		return fmt.Errorf("make the mount and PID namespaces: %w", err)
	}
	// The root directory is about to become the tenant's, so fork finds the binary through the working
	// directory. That directory is a detached mount, so ".." does not lead out of it.
	sealed, err := unix.OpenTree(unix.AT_FDCWD, wire.SealedDir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return fmt.Errorf("detach %s: %w", wire.SealedDir, err)
	}
	return unix.Fchdir(sealed)
}

// fork starts the waxvm-tenant that is in dir, in a role. The new process is a child of the init, so the init sees its
// exit directly.
func fork(dir, role string, files []int) (int, error) {
	attr := &syscall.ProcAttr{
		Env: os.Environ(),
		Sys: &syscall.SysProcAttr{Cloneflags: unix.CLONE_PARENT, Setsid: true},
	}
	for _, fd := range files {
		attr.Files = append(attr.Files, uintptr(fd))
	}
	return syscall.ForkExec(dir+"/"+wire.Binary, []string{role}, attr)
}
