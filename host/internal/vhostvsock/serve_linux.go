package vhostvsock

import (
	"errors"
	"fmt"
	"io"
	"runtime/debug"

	"golang.org/x/sys/unix"
)

var errMemoryGone = errors.New("access guest memory: its file was truncated, or its file system is full")

// CheckSockets reports whether two descriptors are what [Serve] needs.
func CheckSockets(qemu, listener int) error {
	if _, err := unix.Getpeername(qemu); err != nil || !isUnixStream(qemu) {
		return fmt.Errorf("descriptor %d is not a connected Unix stream socket", qemu)
	}
	if !hasOption(listener, unix.SO_ACCEPTCONN, 1) || !isUnixStream(listener) {
		return fmt.Errorf("descriptor %d is not a listening Unix stream socket", listener)
	}
	return nil
}

func isUnixStream(fd int) bool {
	return hasOption(fd, unix.SO_DOMAIN, unix.AF_UNIX) && hasOption(fd, unix.SO_TYPE, unix.SOCK_STREAM)
}

func hasOption(fd, option, want int) bool {
	got, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, option)
	return err == nil && got == want
}

// Serve runs the device for the QEMU at the other end of the socket qemu, and
// carries the connections that arrive on listener to its guest. It returns nil
// when QEMU hangs up. The caller closes both descriptors afterwards; all else
// is released on return.
func Serve(qemu, listener int) error {
	d, err := newDevice(qemu, listener)
	if err != nil {
		return err
	}
	defer d.release()
	if err := d.run(); !errors.Is(err, io.EOF) {
		return err
	}
	return d.drain()
}

// run calls step until it fails.
func (d *device) run() (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer recoverFault(&err)
	for err == nil {
		err = d.step()
	}
	return err
}

// recoverFault turns the SIGBUS of a mapping that lost its pages into an error.
func recoverFault(err *error) {
	switch cause := recover().(type) {
	case nil:
	case interface{ Addr() uintptr }:
		*err = errMemoryGone
	default:
		panic(cause)
	}
}
