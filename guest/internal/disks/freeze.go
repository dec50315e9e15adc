//go:build linux

package disks

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

const (
	freeze = 0xc0045877 // FIFREEZE
	thaw   = 0xc0045878 // FITHAW
)

// Flush writes out what the session's disk has cached. Unlike sync, it can't be held up by a file system of the tenant's.
// It reports a lost write only if nobody has been told of that yet.
func Flush() (err error) {
	for _, dir := range FileSystems() {
		err = errors.Join(err, syncFS(dir))
	}
	return err
}

// Freeze leaves the session's disk as clean as an unmount would, and blocks all writes until Thaw.
// It fails with EBUSY if the disk is already frozen.
func Freeze() error {
	if HasVolume() { // first, since it writes to the disk
		if err := sendRequest(volumeDir, freeze); err != nil && !errors.Is(err, unix.EBUSY) {
			return fmt.Errorf("freeze the volume: %w", err)
		}
	}
	err := sendRequest(sessionDir, freeze)
	if err == nil {
		return nil
	}
	if !errors.Is(err, unix.EBUSY) {
		Thaw()
	}
	return fmt.Errorf("freeze the disk: %w", err)
}

// Thaw undoes Freeze. It does nothing if the disk is not frozen.
func Thaw() {
	_ = sendRequest(sessionDir, thaw)
	if HasVolume() {
		_ = sendRequest(volumeDir, thaw)
	}
}

func sendRequest(dir string, request uint) error {
	return withDir(dir, func(fd int) error { return unix.IoctlSetInt(fd, request, 0) })
}

func syncFS(dir string) error { return withDir(dir, unix.Syncfs) }

func withDir(dir string, do func(fd int) error) error {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return do(fd)
}
