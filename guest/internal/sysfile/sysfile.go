//go:build linux

// Package sysfile reads and writes the kernel's own files, such as those in /proc and /sys.
package sysfile

import (
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Read returns the first 2 KiB of a file. It makes a third of the system calls that os.ReadFile does.
func Read(path string) ([]byte, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	text := make([]byte, 2048)
	n, err := unix.Read(fd, text)
	return text[:max(n, 0)], err
}

// Write sets an existing file, such as a sysctl, to value.
func Write(path, value string) error {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(fd)
		_, err = unix.Write(fd, []byte(value))
	}
	if err != nil {
		return &fs.PathError{Op: "write " + value + " to", Path: path, Err: err}
	}
	return nil
}

// Control calls do with the file's descriptor, which stays open until do returns.
// Unlike file.Fd, Control leaves the file in non-blocking mode.
func Control(file *os.File, do func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	if closed := raw.Control(func(fd uintptr) { err = do(int(fd)) }); closed != nil {
		return closed
	}
	return err
}
