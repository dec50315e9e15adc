//go:build linux

package tenant

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

// A fileReceiver reads from a socket, and keeps the descriptors that come with the bytes.
type fileReceiver struct {
	socket   int
	files    []int
	received int      // counts bytes
	rights   [64]byte // has room for more descriptors than any request has
}

func (r *fileReceiver) Read(p []byte) (int, error) {
	n, rightsLen, _, _, err := unix.Recvmsg(r.socket, p, r.rights[:], unix.MSG_CMSG_CLOEXEC)
	r.received += max(n, 0)
	switch {
	case errors.Is(err, unix.EINTR):
		return r.Read(p)
	case err != nil:
		return 0, err
	case n == 0:
		return 0, io.EOF
	case rightsLen == 0:
		return n, nil
	}
	header, data, _, err := unix.ParseOneSocketControlMessage(r.rights[:rightsLen])
	if err != nil {
		return 0, err
	}
	files, err := unix.ParseUnixRights(&unix.SocketControlMessage{Header: header, Data: data})
	r.files = append(r.files, files...)
	return n, err
}

func (r *fileReceiver) closeFiles() {
	for _, fd := range r.files {
		unix.Close(fd)
	}
	r.files = r.files[:0]
}
