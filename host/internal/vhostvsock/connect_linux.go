package vhostvsock

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Host ports are those that Firecracker uses: 2^30 of them, from 2^30.
const firstHostPort, hostPorts = 1 << 30, 1 << 30

// accept takes the sockets that the host has dialled.
func (d *device) accept() {
	for d.dialled {
		fd, _, err := unix.Accept4(d.listener, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
		if err != nil {
			// When out of descriptors, try again at each step of the loop.
			d.dialled = !errors.Is(err, unix.EAGAIN)
			return
		}
		if len(d.sockets) >= maxConns || d.poller.add(fd, onInput) != nil {
			closeFD(fd)
			continue
		}
		d.sockets[fd] = &conn{fd: fd}
	}
}

// readGreeting reads what has come of the CONNECT line. It goes byte by byte,
// to leave any data after the line in the socket.
func (d *device) readGreeting(c *conn) {
	for len(c.line) < maxConnectLine {
		var b [1]byte
		n, err := unix.Read(c.fd, b[:])
		if errors.Is(err, unix.EAGAIN) {
			return
		}
		if n <= 0 {
			break
		}
		if b[0] != '\n' {
			c.line = append(c.line, b[0])
			continue
		}
		port, ok := parseConnect(string(c.line))
		if !ok {
			break
		}
		c.guestPort, c.state = port, waiting
		return
	}
	d.finish(c)
}

// parseConnect returns the port of a "CONNECT <port>" line.
func parseConnect(line string) (port uint32, ok bool) {
	words := strings.Fields(line)
	if len(words) != 2 || !strings.EqualFold(words[0], "CONNECT") {
		return 0, false
	}
	n, err := strconv.ParseUint(words[1], 10, 32)
	return uint32(n), err == nil
}

// assignPort gives c the host port by which the guest will know it.
func (d *device) assignPort(c *conn) {
	for c.hostPort == 0 || d.ports[c.hostPort] != nil {
		c.hostPort = firstHostPort + d.nextPort%hostPorts
		d.nextPort++
	}
	d.ports[c.hostPort] = c
}

// establish tells the host that the guest has accepted.
func (d *device) establish(c *conn) {
	c.state = established
	line := fmt.Appendf(nil, "OK %d\n", c.hostPort)
	if n, _ := unix.Write(c.fd, line); n != len(line) {
		d.abort(c)
	}
}
