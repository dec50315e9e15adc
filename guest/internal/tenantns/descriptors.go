//go:build linux

package tenantns

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/sysfile"
	"github.com/waxvm/waxvm/guest/internal/wire"
)

// socketPair returns a non-blocking end for the init, and a blocking end for a child.
func socketPair() (ours, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	return nonblocking(fds[0]), os.NewFile(uintptr(fds[1]), "socket"), nil
}

// pipe creates a pipe for a standard stream. The pipe belongs to the tenant's root.
func pipe() (read, write int, err error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return -1, -1, os.NewSyscallError("pipe", err)
	}
	_ = unix.Fchown(fds[0], wire.RootID, wire.RootID) // if this fails, only /dev/stdin and the like can't be opened
	return fds[0], fds[1], nil
}

// EnlargePipe makes bulk data need fewer context switches. That takes some time, and so does closing the pipe later.
func EnlargePipe(fd int) { _, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, 1<<20) }

// nonblocking returns a file that supports deadlines, and whose Close interrupts a read or write.
func nonblocking(fd int) *os.File {
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_NONBLOCK) // fails only for a bad descriptor
	return os.NewFile(uintptr(fd), "stream")
}

func closeAll(fds []int) {
	for _, fd := range fds {
		unix.Close(fd)
	}
}

// A fileSender writes to a Unix socket, and passes descriptors with the first bytes.
type fileSender struct {
	socket *os.File
	files  []int
}

func (s *fileSender) Write(p []byte) (n int, err error) {
	if len(s.files) > 0 {
		// The socket has room, since its peer has answered all earlier requests.
		err = sysfile.Control(s.socket, func(fd int) (err error) {
			n, err = unix.SendmsgN(fd, p, unix.UnixRights(s.files...), nil, unix.MSG_NOSIGNAL)
			return err
		})
		s.files = nil
		if err != nil || n == len(p) {
			return n, err
		}
	}
	rest, err := s.socket.Write(p[n:])
	return n + rest, err
}
