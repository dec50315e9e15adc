package socket

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// Dial connects to a Unix socket.
func Dial(ctx context.Context, path string) (net.Conn, error) {
	socket, err := os.OpenFile(path, unix.O_PATH, 0)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", shortPath(socket))
	return conn, withPath(path, err)
}

// Listen listens on a Unix socket that only its owner can use. Closing the listener leaves its file.
func Listen(path string) (*net.UnixListener, error) {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	config := net.ListenConfig{Control: makePrivate}
	bound, err := config.Listen(context.Background(), "unix", shortPath(dir)+"/"+filepath.Base(path))
	if err != nil {
		return nil, withPath(path, err)
	}
	listener := bound.(*net.UnixListener)
	listener.SetUnlinkOnClose(false)
	return listener, nil
}

// makePrivate sets a socket's mode before it is bound, so that its file is private from the moment it exists.
func makePrivate(_, _ string, socket syscall.RawConn) error {
	var chmodErr error
	err := socket.Control(func(fd uintptr) { chmodErr = unix.Fchmod(int(fd), 0o600) })
	return errors.Join(err, chmodErr)
}

// shortPath returns a path to an open file that always fits in a socket address.
func shortPath(file *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", file.Fd()) }

// withPath replaces the short path in an error with the caller's path.
func withPath(path string, err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		op.Addr = &net.UnixAddr{Net: "unix", Name: path}
	}
	return err
}
