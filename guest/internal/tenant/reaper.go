//go:build linux

package tenant

import (
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// reaper is the tenant's PID 1. It furnishes the tenant's namespaces, and then becomes
// the image's init or only exists.
func reaper(control *os.File) error {
	request, err := wire.Read(control, 0)
	if err != nil {
		return err
	}
	f, err := wire.ParseSetup(request)
	if err != nil {
		return err
	}
	if err := startNetwork(f.Hostname); err != nil {
		return fmt.Errorf("set up the network: %w", err)
	}
	tools, err := openTools(f.ToolPaths)
	if err != nil {
		return err
	}
	if err := enterRoot(); err != nil {
		return err
	}
	// The tenant may have filled its disk or made anything of these paths, and must boot all the same.
	warnings := attachTools(tools)
	_ = os.MkdirAll(f.WorkingDir, 0o755)
	_ = configureResolver(f.Hostname)
	verdict := func() error { return wire.WriteOK(control, warnings...) }
	if f.Init != "" {
		if err := verdict(); err != nil {
			return err
		}
		refused := failure(wire.StepProgram, becomeInit(f, control))
		verdict = func() error { return wire.WriteFailure(control, refused) }
	}
	if err := becomeInert(); err != nil {
		return fmt.Errorf("reset signal handlers: %w", err)
	}
	if err := verdict(); err != nil {
		return err
	}
	_, err = wire.Read(control, 0) // until the init hangs up
	return err
}

// becomeInert removes the Go runtime's signal handlers, since the kernel drops any signal from the
// tenant that its PID 1 doesn't handle. Ignoring SIGCHLD has the kernel reap orphans as they exit.
func becomeInert() error {
	const (
		ignore     = 1
		sigsetSize = 8
	)
	for signal := unix.Signal(1); signal <= 64; signal++ {
		var action struct{ handler, flags, restorer, mask uintptr }
		switch signal {
		case unix.SIGKILL, unix.SIGSTOP:
			continue
		case unix.SIGCHLD:
			action.handler = ignore
		}
		if _, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(&action)), 0, sigsetSize, 0, 0); errno != 0 {
			return errno
		}
	}
	return nil
}
