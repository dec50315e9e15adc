package vhostvsock

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	forever time.Duration = -1

	// onInput reports each arrival once, so input that can't be taken yet
	// causes no further wake-ups.
	onInput = unix.EPOLLIN | unix.EPOLLET
)

// A poller waits for events on descriptors.
type poller struct {
	fd     int
	events [64]unix.EpollEvent
}

func newPoller() (*poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	return &poller{fd: fd}, nil
}

func (p *poller) add(fd int, events uint32) error {
	return p.control(unix.EPOLL_CTL_ADD, fd, events)
}

func (p *poller) change(fd int, events uint32) error {
	return p.control(unix.EPOLL_CTL_MOD, fd, events)
}

// remove must precede the close of a descriptor that another process shares.
func (p *poller) remove(fd int) {
	_ = p.control(unix.EPOLL_CTL_DEL, fd, 0) // Fails only if fd is not watched.
}

func (p *poller) control(op, fd int, events uint32) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(p.fd, op, fd, &unix.EpollEvent{Events: events, Fd: int32(fd)}))
}

// wait returns events that are valid until the next call, and may return none.
func (p *poller) wait(timeout time.Duration) ([]unix.EpollEvent, error) {
	milliseconds := -1
	if timeout != forever {
		milliseconds = int((timeout + time.Millisecond - 1) / time.Millisecond)
	}
	n, err := unix.EpollWait(p.fd, p.events[:], milliseconds)
	if err != nil && !errors.Is(err, unix.EINTR) {
		return nil, os.NewSyscallError("epoll_wait", err)
	}
	return p.events[:max(n, 0)], nil
}

const noFD = -1

// closeFD closes a descriptor, unless it is noFD. The device's descriptors buffer nothing, so a failure loses no
// data.
func closeFD(fd int) {
	if fd != noFD {
		_ = unix.Close(fd)
	}
}
