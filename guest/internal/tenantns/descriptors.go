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

// pipe is like socketPair, but for one of a call's standard streams. The pipe belongs to the tenant's root.
func pipe(weRead bool) (ours, theirs *os.File, err error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return nil, nil, os.NewSyscallError("pipe", err)
	}
	if !weRead {
		fds[0], fds[1] = fds[1], fds[0]
	}
	_ = unix.Fchown(fds[0], wire.RootID, wire.RootID)               // if this fails, the helper reports an error
	_, _ = unix.FcntlInt(uintptr(fds[0]), unix.F_SETPIPE_SZ, 1<<20) // a larger pipe needs fewer context switches
	return nonblocking(fds[0]), os.NewFile(uintptr(fds[1]), "pipe"), nil
}

// nonblocking returns a file that supports deadlines, and whose Close interrupts a read or write.
func nonblocking(fd int) *os.File {
	_ = unix.SetNonblock(fd, true) // fails only for a bad descriptor
	return os.NewFile(uintptr(fd), "stream")
}

// sendFiles passes descriptors over a Unix socket.
func sendFiles(socket *os.File, files ...*os.File) error {
	var fds []int
	for _, file := range files {
		fds = append(fds, int(file.Fd()))
	}
	return sysfile.Control(socket, func(fd int) error {
		return unix.Sendmsg(fd, []byte{0}, unix.UnixRights(fds...), nil, unix.MSG_NOSIGNAL)
	})
}
