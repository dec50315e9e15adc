//go:build linux

// Package pty creates pseudo-terminals for the tenant.
package pty

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/sysfile"
	"github.com/waxvm/waxvm/guest/internal/wire"
)

// A Terminal is the master side of a pseudo-terminal, which the init holds.
type Terminal struct {
	*os.File
	Path string // the tenant's path for the other side
}

// Open creates a pseudo-terminal that belongs to the tenant's root. It uses the init's own mount of the
// tenant's /dev/pts, so the tenant can't mount anything over the path.
func Open() (*Terminal, error) {
	fd, err := unix.Open(wire.StagedPts+"/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open a terminal: %w", err)
	}
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	if err == nil {
		err = unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0)
	}
	if err == nil {
		err = unix.Chown(fmt.Sprintf("%s/%d", wire.StagedPts, number), wire.RootID, -1)
	}
	if err != nil {
		unix.Close(fd)
		return nil, fmt.Errorf("open a terminal: %w", err)
	}
	return &Terminal{os.NewFile(uintptr(fd), "terminal"), fmt.Sprintf("/dev/pts/%d", number)}, nil
}

// Resize sets the terminal's size, which sends SIGWINCH to its foreground job.
func (t *Terminal) Resize(rows, columns uint16) {
	_ = sysfile.Control(t.File, func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns})
	})
}

// Signal signals the terminal's foreground job, and reports whether there was such a job.
func (t *Terminal) Signal(signal unix.Signal) bool {
	return sysfile.Control(t.File, func(fd int) error {
		group, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP)
		if err != nil || group <= 1 {
			return unix.ESRCH
		}
		return unix.Kill(-group, signal)
	}) == nil
}
