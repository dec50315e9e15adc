package vhostvsock

// transmit processes the guest's packets, and interrupts the guest at most once.
// It waits for neither the host nor the receive ring.
func (d *device) transmit() error {
	count, err := d.tx.available()
	if err != nil || count == 0 {
		return err
	}
	for range count {
		d.pieces = d.pieces[:0]
		packet, err := d.tx.peek(d.memory, 0, 0, &d.pieces)
		if err != nil {
			return err
		}
		if err := d.route(packet.buffer); err != nil {
			return err
		}
		d.tx.use(packet, 0)
	}
	d.tx.publish()
	return nil
}

// route hands a packet to its connection, or refuses it.
func (d *device) route(packet buffer) error {
	carried := packet.size() - headerSize
	if carried < 0 {
		return nil
	}
	h := readHeader(packet)
	if h.srcCID != guestCID || h.dstCID != hostCID {
		return nil
	}
	from := address{hostPort: h.dstPort, guestPort: h.srcPort}
	c := d.ports[from.hostPort]
	switch {
	case c == nil || c.address != from:
		if h.op != opReset {
			d.reset(from)
		}
	case h.socketType != typeStream || h.size > maxPayload || int(h.size) > carried:
		d.abort(c)
	default:
		defer d.ready.offer(c)
		return d.apply(c, h, packet)
	}
	return nil
}

// apply acts on a well-formed packet for c.
func (d *device) apply(c *conn, h header, packet buffer) error {
	c.note(h)
	switch {
	case h.op == opReset:
		d.finish(c)
	case h.op == opResponse && c.state == requested:
		d.establish(c)
	case c.state != established:
		d.abort(c)
	case h.op == opData:
		return d.forward(c, packet, int(h.size))
	case h.op == opCreditUpdate:
	case h.op == opCreditRequest:
		c.asked = true
	case h.op == opShutdown:
		c.guestShut |= h.flags & shutdownBoth
		if c.guestShut == shutdownBoth {
			d.abort(c) // A reset is how a close is acknowledged.
		}
	default:
		d.abort(c)
	}
	return nil
}
