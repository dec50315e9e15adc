package vhostvsock

import (
	"errors"

	"golang.org/x/sys/unix"
)

// A state is a stage of a connection. A connection never returns to an earlier state.
type state int

const (
	greeting    state = iota // reading the CONNECT line
	waiting                  // waiting for a receive buffer to carry the request
	requested                // the guest has yet to answer
	established              // data flows
	draining                 // ended, but the backlog is still being written
	closed
)

// A conn joins a host socket to a port of the guest's.
type conn struct {
	address
	credit
	fd    int
	state state
	line  []byte // the CONNECT line so far

	readable bool   // the socket may have data or an EOF for us
	backlog  []byte // what the guest sent and the socket has not yet taken

	hostShut  uint32 // shutdown flags: what the host has stopped doing
	hostTold  uint32 // the flags of hostShut that have been sent to the guest
	guestShut uint32

	queued bool
	next   *conn // in the connQueue
}

// hasOutput reports whether c may have a packet for the guest.
func (c *conn) hasOutput() bool {
	return c.state == waiting ||
		c.state == established && (c.canRead() || c.updateDue() || c.hostShut != c.hostTold)
}

func (c *conn) canRead() bool {
	return c.readable && c.sendable() > 0 && c.hostShut != shutdownBoth
}

// socketEvent handles an event on fd, if fd belongs to a connection.
func (d *device) socketEvent(fd int, events uint32) {
	c := d.sockets[fd]
	if c == nil {
		return
	}
	if events&unix.EPOLLHUP != 0 && c.state < established {
		d.abort(c) // The dialler gave up.
		return
	}
	if events&unix.EPOLLIN != 0 {
		c.readable = true
	}
	if c.state == greeting {
		d.readGreeting(c)
	}
	if len(c.backlog) > 0 {
		d.flush(c)
	}
	d.ready.offer(c)
}

// forward passes the payload of a guest's packet to the host, straight from
// guest memory unless the socket is full.
func (d *device) forward(c *conn, packet buffer, size int) error {
	if c.hostShut&shutdownReceive != 0 || size == 0 {
		return nil
	}
	if len(c.backlog)+size > window {
		d.abort(c)
		return nil
	}
	written := 0
	if len(c.backlog) == 0 {
		d.vector.clear()
		d.vector.add(packet, headerSize, size)
		var err error
		if written, err = d.vector.writeTo(c.fd); errors.Is(err, unix.EFAULT) {
			return errMemoryGone
		}
		if !c.wrote(written, err) || written == size {
			return nil
		}
		if d.poller.change(c.fd, onInput|unix.EPOLLOUT) != nil {
			d.abort(c)
			return nil
		}
	}
	if c.backlog == nil {
		c.backlog = make([]byte, 0, window)
	}
	held := len(c.backlog)
	c.backlog = c.backlog[:held+size-written]
	packet.copyTo(c.backlog[held:], headerSize+written)
	return nil
}

// flush writes as much of the backlog as the socket takes.
func (d *device) flush(c *conn) {
	n, err := unix.Write(c.fd, c.backlog)
	if c.wrote(n, err) && n > 0 {
		c.backlog = c.backlog[:copy(c.backlog, c.backlog[n:])]
	}
	switch {
	case len(c.backlog) > 0:
	case c.state == draining:
		d.close(c)
	default:
		_ = d.poller.change(c.fd, onInput) // A failure only costs wake-ups.
	}
}

// wrote records the result of a write to the host, and reports whether the host is still reading. Even if it is
// not, the data that it has written must still reach the guest.
func (c *conn) wrote(n int, err error) bool {
	switch {
	case err == nil:
		c.consumed += uint32(n)
	case !errors.Is(err, unix.EAGAIN):
		c.hostShut |= shutdownReceive
		c.backlog = nil
		return false
	}
	return true
}

// abort is like finish, but also sends the guest a reset if the guest knows of c.
func (d *device) abort(c *conn) {
	if d.ports[c.hostPort] == c {
		d.reset(c.address)
	}
	d.finish(c)
}

// finish detaches c from the guest. The socket is closed once the backlog has been written.
func (d *device) finish(c *conn) {
	if d.ports[c.hostPort] == c {
		delete(d.ports, c.hostPort)
	}
	c.state = draining
	// Fail the host's writes, or it might block in one and never read.
	_ = unix.Shutdown(c.fd, unix.SHUT_RD)
	if len(c.backlog) == 0 {
		d.close(c)
	}
}

func (d *device) close(c *conn) {
	// Unread input would turn the host's EOF into ECONNRESET.
	var unread [4096]byte
	for n := 1; n > 0; {
		n, _ = unix.Read(c.fd, unread[:])
	}
	d.poller.remove(c.fd)
	closeFD(c.fd)
	delete(d.sockets, c.fd)
	d.ready.remove(c)
	c.state = closed
}
