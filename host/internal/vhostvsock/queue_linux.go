package vhostvsock

// A connQueue holds the connections that are waiting to use the receive ring, in order.
type connQueue struct{ first, last *conn }

// offer adds c to the end of the queue, if it has output and is not queued yet.
func (q *connQueue) offer(c *conn) {
	if c.queued || !c.hasOutput() {
		return
	}
	if q.last == nil {
		q.first = c
	} else {
		q.last.next = c
	}
	q.last, c.queued = c, true
}

// remove takes c out, if it is queued.
func (q *connQueue) remove(c *conn) {
	if !c.queued {
		return
	}
	var previous *conn
	link := &q.first
	for *link != c {
		previous = *link
		link = &previous.next
	}
	*link = c.next
	if q.last == c {
		q.last = previous
	}
	c.next, c.queued = nil, false
}
