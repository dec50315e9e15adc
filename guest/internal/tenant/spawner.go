//go:build linux

package tenant

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// spawner forks a process whenever the init sends it descriptors for one. The first process is the tenant's
// PID 1, and all later ones are helpers. The spawner stays outside the tenant's PID namespace, where the
// tenant can't reach it.
//
// The spawner starts before the guest has a session. The init's first message says whether that session runs the
// image's init, which needs CAP_SYS_BOOT to ask for a restart or a power-off of the tenant's own PID namespace.
func spawner(control *os.File) error {
	hasImageInit, err := wire.Read(control, 1)
	if err != nil {
		return err
	}
	if err := confine(hasImageInit[0] == "true"); err != nil {
		return err
	}
	for forks := 1; ; forks++ {
		if forks%256 == 0 {
			runtime.GC() // the spawner runs with GOGC=off
		}
		files, err := receiveFiles()
		if err != nil || len(files) == 0 {
			return err
		}
		role := wire.RoleHelper
		if forks == 1 {
			role = wire.RolePID1
			// The init has staged the tenant's mounts by now. The kernel locks their flags as it copies
			// them into the new mount namespace.
			if err := unshare(); err != nil {
				return err
			}
		}
		if pid, failed := fork(role, files); failed != nil {
			err = wire.WriteFailure(control, toFailure("", failed))
		} else {
			err = wire.WriteOK(control, strconv.Itoa(pid))
		}
		if err != nil {
			return err
		}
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

// fork starts waxvm-tenant in a role. The new process is a child of the init, so the init sees its exit
// directly.
func fork(role string, files []int) (int, error) {
	attr := &syscall.ProcAttr{
		Env: os.Environ(),
		Sys: &syscall.SysProcAttr{Cloneflags: unix.CLONE_PARENT, Setsid: true},
	}
	for _, fd := range files {
		defer unix.Close(fd)
		attr.Files = append(attr.Files, uintptr(fd))
	}
	return syscall.ForkExec("./"+wire.Binary, []string{role}, attr)
}

// receiveFiles returns descriptors 0 to 3 for a new process. It returns none if the init has closed the
// socket.
func receiveFiles() ([]int, error) {
	rights := make([]byte, unix.CmsgSpace(4*(controlFD+1)))
	n, rightsLen, _, _, err := unix.Recvmsg(controlFD, make([]byte, 1), rights, unix.MSG_CMSG_CLOEXEC)
	if err != nil || n == 0 {
		return nil, err
	}
	messages, err := unix.ParseSocketControlMessage(rights[:rightsLen])
	if err != nil || len(messages) == 0 {
		return nil, err
	}
	return unix.ParseUnixRights(&messages[0])
}
