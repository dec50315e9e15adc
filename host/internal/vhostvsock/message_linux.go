package vhostvsock

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sys/unix"
)

// le is the byte order of virtio, and of vhost-user on the hosts that we run on.
var le = binary.LittleEndian

const (
	messageHeaderSize = 12

	messageVersion     = 1
	messageVersionMask = 3
	messageIsReply     = 1 << 2
)

// A message is one vhost-user request. It owns the descriptors in fds.
type message struct {
	request request
	body    []byte
	fds     []int
}

// read fills m from the socket, and returns io.EOF if QEMU has hung up. The
// caller closes m even after an error.
func (m *message) read(socket int) error {
	var head [messageHeaderSize]byte
	if err := m.readFull(socket, head[:]); err != nil {
		return err
	}
	m.request = request(le.Uint32(head[0:]))
	flags, size := le.Uint32(head[4:]), le.Uint32(head[8:])
	if version := flags & messageVersionMask; version != messageVersion {
		return fmt.Errorf("protocol version is %d, not %d", version, messageVersion)
	}
	if size > maxMessage {
		return fmt.Errorf("body of %d bytes is over the limit of %d", size, maxMessage)
	}
	m.body = make([]byte, size)
	return m.readFull(socket, m.body)
}

func (m *message) readFull(socket int, p []byte) error {
	rights := make([]byte, unix.CmsgSpace(4*maxRegions))
	for len(p) > 0 {
		n, rightsSize, flags, _, err := unix.Recvmsg(socket, p, rights, unix.MSG_CMSG_CLOEXEC)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return hangupAsEOF(err)
		case n == 0:
			return io.EOF
		}
		if err := m.keepFDs(rights[:rightsSize]); err != nil {
			return err
		}
		if flags&unix.MSG_CTRUNC != 0 || len(m.fds) > maxRegions {
			return fmt.Errorf("more descriptors than the limit of %d, or than this process may open", maxRegions)
		}
		p = p[n:]
	}
	return nil
}

func (m *message) keepFDs(rights []byte) error {
	controls, err := unix.ParseSocketControlMessage(rights)
	for _, control := range controls {
		if fds, err := unix.ParseUnixRights(&control); err == nil {
			m.fds = append(m.fds, fds...)
		}
	}
	return err
}

// takeFD gives the caller the message's only descriptor, set not to block.
func (m *message) takeFD() (int, error) {
	if len(m.fds) != 1 {
		return noFD, fmt.Errorf("came with %d descriptors, not 1", len(m.fds))
	}
	fd := m.fds[0]
	if err := unix.SetNonblock(fd, true); err != nil {
		return noFD, err
	}
	m.fds = nil
	return fd, nil
}

func (m *message) close() {
	for _, fd := range m.fds {
		closeFD(fd)
	}
}

// reply answers m, and returns io.EOF if QEMU has hung up.
func (m *message) reply(socket int, body []byte) error {
	p := le.AppendUint32(nil, uint32(m.request))
	p = le.AppendUint32(p, messageVersion|messageIsReply)
	p = le.AppendUint32(p, uint32(len(body)))
	p = append(p, body...)
	// QEMU reads each reply before its next request, so the socket's buffer is never full.
	return hangupAsEOF(unix.Send(socket, p, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT))
}

func hangupAsEOF(err error) error {
	if errors.Is(err, unix.ECONNRESET) || errors.Is(err, unix.EPIPE) {
		return io.EOF
	}
	return err
}
