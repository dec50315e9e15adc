package vhostvsock

// credit is one connection's flow control. Its counters wrap.
type credit struct {
	guestWindow   uint32 // the size of the guest's buffer, as it last reported
	guestConsumed uint32
	sent          uint32

	consumed  uint32 // the guest's bytes that we have passed on
	announced uint32 // the value of consumed that was last sent to the guest
	asked     bool   // the guest has asked for an update
}

// sendable is how many more bytes fit in the guest's buffer.
func (c *credit) sendable() uint32 {
	return c.guestWindow - min(c.sent-c.guestConsumed, c.guestWindow)
}

// updateDue reports whether to send a packet that carries only credit, which costs an interrupt. Linux never asks
// for credit, and stays within the smaller of the two windows. It must therefore get an update before that window
// is used up.
func (c *credit) updateDue() bool {
	return c.asked || c.consumed-c.announced >= max(min(c.guestWindow, window)/2, 1)
}

// note records the credit in a packet from the guest.
func (c *credit) note(h header) {
	c.guestWindow, c.guestConsumed = h.window, h.consumed
}

// stamp puts our credit on a packet that is about to be sent.
func (c *credit) stamp(h header) header {
	h.window, h.consumed = window, c.consumed
	c.announced, c.asked = c.consumed, false
	c.sent += h.size
	return h
}
