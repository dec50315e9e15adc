//go:build linux

package tenant

import (
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// pid1 is the tenant's PID 1. It sets up the tenant's namespaces, and then becomes the image's init. If
// none was asked for, pid1 idles, and the kernel reaps orphans for it.
func pid1(control *os.File) error {
	request, err := wire.Read(control, 0)
	if err != nil {
		return err
	}
	setup, err := wire.ParseSetup(request)
	if err != nil {
		return err
	}
	if err := setUpNetwork(setup.Hostname); err != nil {
		return fmt.Errorf("set up the network: %w", err)
	}
	if err := bindRoot(); err != nil {
		return fmt.Errorf("bind the tenant's root: %w", err)
	}
	extras, err := openExtraMounts(setup)
	if err != nil {
		return err
	}
	warnings, err := enterRoot()
	if err != nil {
		return err
	}
	// These steps can't fail the boot. The tenant may have filled its disk or broken these paths.
	warnings = append(warnings, attachExtraMounts(extras)...)
	_ = os.MkdirAll(setup.WorkingDir, 0o755)
	_ = configureResolver()
	_ = writeIdentity(setup.Identity)
	_ = linkMountTable()
	if setup.Containers {
		redirectRuntimes()
	}
	sendReply := func() error { return wire.WriteOK(control, warnings...) }
	if setup.ImageInit != "" {
		if err := sendReply(); err != nil {
			return err
		}
		refused := toFailure(wire.StepProgram, execImageInit(setup, control))
		sendReply = func() error { return wire.WriteFailure(control, refused) }
	}
	if err := resetSignals(); err != nil {
		return fmt.Errorf("reset signal handlers: %w", err)
	}
	if err := sendReply(); err != nil {
		return err
	}
	_, err = wire.Read(control, 0) // blocks until the init closes the socket
	return err
}

// resetSignals removes the Go runtime's signal handlers. The kernel drops any signal from the tenant that
// its PID 1 does not handle, so the tenant can't kill this process. SIGCHLD is ignored, which makes the
// kernel reap orphans as they exit.
func resetSignals() error {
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
