//go:build linux

package bulk

import (
	"encoding/binary"
	"errors"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/mem"
)

// A zeroCopySender writes buffers to a socket with MSG_ZEROCOPY, so that the device reads them where they are.
// A buffer must not change until the kernel has reported that each send of it is complete.
//
// Nothing may read from the socket meanwhile, since Go can mistake such a report for a failure of the read.
type zeroCopySender struct {
	conn    net.Conn
	raw     syscall.RawConn // nil if the socket can only copy
	last    mem.Buffer      // nil unless the kernel may still read it
	pending int             // the sends that have not been reported
}

func newZeroCopySender(conn net.Conn) *zeroCopySender {
	z := &zeroCopySender{conn: conn}
	if socket, ok := conn.(syscall.Conn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { // a failure only costs speed
				if unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_ZEROCOPY, 1) == nil {
					z.raw = raw
				}
			})
		}
	}
	return z
}

// send writes data. It frees data now, or in a later send or close.
func (z *zeroCopySender) send(data mem.Buffer) error {
	const leastWorthwhile = 64 << 10
	rest := data.ReadOnlyData()
	if len(rest) == 0 {
		return nil
	}
	if z.raw == nil || len(rest) < leastWorthwhile {
		defer data.Free()
		_, err := z.conn.Write(rest)
		return err
	}
	if err := z.freeLast(); err != nil {
		data.Free()
		return err
	}
	z.last = data
	var sendErr error
	err := z.raw.Write(func(fd uintptr) bool {
		for sendErr = nil; len(rest) > 0 && sendErr == nil; {
			var n int
			if n, sendErr = unix.SendmsgN(int(fd), rest, nil, nil, unix.MSG_ZEROCOPY|unix.MSG_NOSIGNAL); sendErr == nil {
				rest = rest[n:]
				z.pending++
			}
		}
		return !errors.Is(sendErr, unix.EAGAIN)
	})
	if err == nil && sendErr != nil { // the kernel may only lack room for a report
		_, err = z.conn.Write(rest)
	}
	return err
}

// freeLast waits until the kernel has finished with the last buffer, and frees that buffer.
func (z *zeroCopySender) freeLast() error {
	if z.last == nil {
		return nil
	}
	// A report wakes whatever waits to write.
	if err := z.raw.Write(func(fd uintptr) bool { z.takeReports(int(fd)); return z.pending == 0 }); err != nil {
		return err
	}
	z.last.Free()
	z.last = nil
	return nil
}

// takeReports empties the socket's error queue, where each report covers a range of sends.
// A surplus report must not stay in the queue, where it would count for a later buffer.
func (z *zeroCopySender) takeReports(fd int) {
	var control [128]byte
	for {
		_, size, _, _, err := unix.Recvmsg(fd, nil, control[:], unix.MSG_ERRQUEUE)
		if err != nil {
			return
		}
		var report unix.SockExtendedErr
		if _, err := binary.Decode(control[min(size, unix.CmsgLen(0)):size], binary.NativeEndian, &report); err == nil && report.Origin == unix.SO_EE_ORIGIN_ZEROCOPY {
			// A send that the kernel had to split, for lack of memory, is reported twice.
			z.pending = max(0, z.pending-int(report.Data-report.Info+1))
		}
	}
}

// close closes the socket, once the kernel has finished with the last buffer. That wait does not depend on the host's reads,
// since the device takes all that vsock has accepted. It has a limit only in case the device has stopped.
func (z *zeroCopySender) close() {
	_ = z.conn.SetWriteDeadline(time.Now().Add(time.Minute)) // fails only if the socket is closed
	_ = z.freeLast()                                         // after a failure, the buffer is left to the garbage collector
	z.conn.Close()
}
