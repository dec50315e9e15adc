//go:build linux

// Package tenant is the body of waxvm-tenant, the part of waxvm that runs in the tenant's user namespace.
// The tenant (the code that a session runs) must not be able to alter these processes, since they act for the
// operator (whoever runs the host). Package tenantns starts them from waxvm-init, which is called "the init"
// here, and package wire defines their messages.
//
// The program has these roles, chosen by argv[0]:
//
//   - The spawner (spawner.go) drops capabilities and installs the seccomp filter. Then it forks the
//     tenant's PID 1, the launchers and the helpers, which inherit those limits.
//   - The tenant's PID 1 (pid1.go) sets up the network and the mounts. Then it idles, or becomes the image's
//     init.
//   - A launcher (launcher.go) starts the programs of calls (launch.go, child.go), and edits the hosts file.
//   - A helper (helper.go) serves one request. It serves file operations (files.go), or edits the trust stores.
//   - A mover (mover.go) measures or copies the paths that a session keeps when it moves to another image.
//
// The program starts often and must stay small, so this package must not import net, protobuf or gRPC.
package tenant

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// controlFD leads to the init.
const controlFD = 3

// gcPercent is for a process that makes much garbage, and makes it collect once its heap has 1 MiB. All start with
// GOGC=off.
const gcPercent = 25

// Main runs the role that args[0] names, and returns an exit status. The caller must be locked to its
// thread.
func Main(args []string) int {
	var role func(control *os.File) error
	switch args[0] {
	case wire.RoleSpawner:
		role = spawner
	case wire.RolePID1:
		role = pid1
	case wire.RoleLauncher:
		role = launcher
	case wire.RoleHelper:
		role = helper
	case wire.RoleMover:
		role = mover
	default:
		_, _ = os.Stderr.WriteString("waxvm-tenant: only waxvm-init starts this program\n")
		return 2
	}
	unix.CloseOnExec(controlFD)
	control := os.NewFile(controlFD, "control")
	err := checkSealed()
	if err == nil {
		err = role(control)
	}
	if err != nil {
		_ = wire.WriteFailure(control, toFailure("", err))
		return 1
	}
	return 0
}

// checkSealed confirms that the kernel made this process non-dumpable at exec. Only then does its
// memory belong to the initial user namespace, where the tenant's CAP_SYS_PTRACE means nothing.
func checkSealed() error {
	if dumpable, err := unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0); err != nil || dumpable != 0 {
		return errors.New("not started non-dumpable: " + wire.Binary + " must have mode 0111 and belong to root")
	}
	return nil
}

// toFailure converts an error for sending to the init.
func toFailure(step string, err error) *wire.Failure {
	if f, ok := errors.AsType[*wire.Failure](err); ok {
		return f
	}
	errno, _ := errors.AsType[unix.Errno](err)
	return &wire.Failure{Step: step, Errno: int(errno), Message: err.Error()}
}
