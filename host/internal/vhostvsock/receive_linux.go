package vhostvsock

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// A slot is a receive buffer, and how many bytes of payload may be put in it.
type slot struct {
	chain
	capacity int
}

// reset queues a reset for the guest.
func (d *device) reset(a address) {
	if len(d.resets) < maxResets {
		d.resets = append(d.resets, a)
	}
}

func (d *device) hasOutput() bool { return len(d.resets) > 0 || d.ready.first != nil }

// receive fills the buffers that the guest has offered, and interrupts the
// guest at most once.
func (d *device) receive() error {
	if !d.hasOutput() {
		return nil
	}
	count, err := d.rx.available()
	if err != nil {
		return err
	}
	for end := d.rx.next + uint16(count); d.rx.next != end && d.hasOutput(); {
		d.pieces = d.pieces[:0]
		if len(d.resets) > 0 {
			last := len(d.resets) - 1
			err = d.send(d.resets[last].header(opReset))
			d.resets = d.resets[:last]
		} else {
			c := d.ready.first
			d.ready.remove(c)
			err = d.serve(c, int(end-d.rx.next))
			d.ready.offer(c)
		}
		if err != nil {
			return err
		}
	}
	d.rx.publish()
	return nil
}

// serve sends c's next output to the guest. At least one buffer is available.
func (d *device) serve(c *conn, buffers int) error {
	switch {
	case !c.hasOutput():
		return nil
	case c.state == waiting:
		d.assignPort(c)
		c.state = requested
		return d.send(c.stamp(c.header(opRequest)))
	case c.hostShut != c.hostTold:
		h := c.stamp(c.header(opShutdown))
		h.flags, c.hostTold = c.hostShut, c.hostShut
		if c.hostShut == shutdownBoth {
			d.finish(c)
		}
		return d.send(h)
	case c.canRead():
		return d.sendData(c, buffers)
	default:
		return d.send(c.stamp(c.header(opCreditUpdate)))
	}
}

// send puts a packet with no payload in the next buffer.
func (d *device) send(h header) error {
	s, err := d.peekSlot(0)
	if err == nil {
		d.deliver(s, h)
	}
	return err
}

// sendData reads c's socket straight into the guest's buffers, leaving a gap
// in each for the header.
func (d *device) sendData(c *conn, buffers int) error {
	if err := d.reserve(buffers, int(min(c.sendable(), maxPayload))); err != nil {
		return err
	}
	n, err := d.vector.readFrom(c.fd)
	switch {
	case errors.Is(err, unix.EFAULT):
		return errMemoryGone
	case errors.Is(err, unix.EAGAIN):
		c.readable = false
	case n == 0:
		c.hostShut = shutdownBoth
	}
	for i := 0; n > 0; i++ {
		size := min(n, d.slots[i].capacity)
		h := c.header(opData)
		h.size = uint32(size)
		d.deliver(d.slots[i], c.stamp(h))
		n -= size
	}
	return nil
}

// reserve fills d.slots and d.vector with buffers for up to size bytes of payload.
func (d *device) reserve(buffers, size int) error {
	const mostPieces = maxChain * maxRegions // in one buffer
	d.slots = d.slots[:0]
	d.vector.clear()
	for size > 0 && len(d.slots) < buffers && len(d.vector)+mostPieces <= maxVector {
		s, err := d.peekSlot(len(d.slots))
		if err != nil {
			return err
		}
		s.capacity = min(s.capacity, size)
		size -= s.capacity
		d.slots = append(d.slots, s)
		d.vector.add(s.buffer, headerSize, s.capacity)
	}
	return nil
}

func (d *device) peekSlot(nth int) (slot, error) {
	c, err := d.rx.peek(d.memory, nth, descWritable, &d.pieces)
	if err != nil {
		return slot{}, err
	}
	size := c.size()
	if size <= headerSize {
		return slot{}, fmt.Errorf("a buffer of %d bytes is too small for data", size)
	}
	return slot{c, size - headerSize}, nil
}

// deliver completes the packet in the first available buffer.
func (d *device) deliver(s slot, h header) {
	h.writeTo(s.buffer)
	d.rx.use(s.chain, headerSize+int(h.size))
}
