package vhostvsock

import (
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The layout of a split virtqueue. Its available and used rings each have
// flags, an index, the entries and an event index, in that order.
const (
	descSize     = 16
	descNext     = 1
	descWritable = 2

	ringFlags   = 0
	ringIndex   = 2
	ringEntries = 4

	availEntrySize   = 2
	availNoInterrupt = 1
	usedEntrySize    = 8
)

// A ring is a split virtqueue. The device uses its chains strictly in order, and holds none between steps. One
// position therefore serves both the available and the used ring, and nothing is in flight when the ring stops.
type ring struct {
	size                    uint16
	descAt, availAt, usedAt uint64 // in QEMU's address space
	desc, avail, used       []byte // valid while started
	kick, call              int    // eventfds, from the guest and to it
	enabled                 bool
	eventIndex              bool // VIRTIO_F_EVENT_IDX was agreed

	next      uint16 // the position of the first unused chain
	published uint16 // what the guest has seen of next
}

// A chain is one buffer that the guest has offered.
type chain struct {
	buffer
	head uint16
}

func newRing() ring { return ring{kick: noFD, call: noFD} }

func (r *ring) started() bool { return r.kick != noFD }

func (r *ring) running() bool { return r.started() && r.enabled }

// locate finds a started ring in memory.
func (r *ring) locate(m memory) error {
	if !r.started() {
		return nil
	}
	if r.size == 0 {
		return errors.New("ring has no size")
	}
	r.desc, r.avail, r.used = m.fromQEMU(r.descAt), m.fromQEMU(r.availAt), m.fromQEMU(r.usedAt)
	if len(r.desc) < int(r.size)*descSize || len(r.avail) < r.usedEvent()+2 || len(r.used) < r.availEvent()+2 {
		return errors.New("ring is outside guest memory")
	}
	if uintptr(unsafe.Pointer(&r.avail[0]))%2 != 0 || uintptr(unsafe.Pointer(&r.used[0]))%4 != 0 {
		return errors.New("ring is misaligned")
	}
	return nil
}

// usedEvent is where, in avail, the guest says when it wants an interrupt.
func (r *ring) usedEvent() int { return ringEntries + int(r.size)*availEntrySize }

// availEvent is where, in used, we say when we want a kick.
func (r *ring) availEvent() int { return ringEntries + int(r.size)*usedEntrySize }

// available counts the chains that the guest has offered and we have not used.
func (r *ring) available() (int, error) {
	n := load16(r.avail, ringIndex) - r.next
	if n > r.size {
		return 0, fmt.Errorf("%d buffers are offered in a ring of %d", n, r.size)
	}
	return int(n), nil
}

// peek returns the nth available chain, whose pieces it appends to *pieces.
// access is descWritable for a chain that we will write, else 0.
func (r *ring) peek(m memory, nth int, access uint16, pieces *buffer) (chain, error) {
	position := int((r.next + uint16(nth)) % r.size)
	c := chain{head: load16(r.avail, ringEntries+position*availEntrySize)}
	first := len(*pieces)
	index := c.head
	for range maxChain {
		if index >= r.size {
			return c, fmt.Errorf("descriptor %d is outside a ring of %d", index, r.size)
		}
		desc := [descSize]byte(r.desc[int(index)*descSize:])
		flags := le.Uint16(desc[12:])
		if flags&^descNext != access {
			return c, fmt.Errorf("descriptor %d has the wrong flags, %#x", index, flags)
		}
		var err error
		if *pieces, err = m.appendRange(*pieces, le.Uint64(desc[0:]), le.Uint32(desc[8:])); err != nil {
			return c, fmt.Errorf("descriptor %d: %w", index, err)
		}
		if flags&descNext == 0 {
			c.buffer = (*pieces)[first:]
			return c, nil
		}
		index = le.Uint16(desc[14:])
	}
	return c, fmt.Errorf("chain %d loops, or is over the limit of %d descriptors", c.head, maxChain)
}

// use gives back the first available chain. The guest sees it after publish.
func (r *ring) use(c chain, written int) {
	entry := r.used[ringEntries+int(r.next%r.size)*usedEntrySize:]
	le.PutUint32(entry, uint32(c.head))
	le.PutUint32(entry[4:], uint32(written))
	r.next++
}

// publish shows the guest the chains used since the last call, and interrupts
// it if it wants that.
func (r *ring) publish() {
	fresh := r.next - r.published
	r.published = r.next
	store16(r.used, ringIndex, r.next)
	wanted := fresh > 0 && load16(r.avail, ringFlags)&availNoInterrupt == 0
	if r.eventIndex {
		wanted = r.next-load16(r.avail, r.usedEvent())-1 < fresh
	}
	if wanted {
		r.interrupt()
	}
}

func (r *ring) interrupt() {
	if r.call != noFD {
		one := [8]byte{1}
		_, _ = unix.Write(r.call, one[:]) // An eventfd refuses only when it is already signalled.
	}
}

// awaitKick asks the guest for a kick when it next offers a buffer. It reports false if a buffer is already on
// offer, since no kick may come for that one.
func (r *ring) awaitKick() bool {
	if r.eventIndex {
		store16(r.used, r.availEvent(), r.next)
	}
	return load16(r.avail, ringIndex) == r.next
}

// load16 and store16 are atomic, and order the accesses around them. Go has no
// 16-bit atomics, so they work on the aligned word around the field.
func load16(p []byte, offset int) uint16 {
	word, shift := wordAround(&p[offset])
	return uint16(atomic.LoadUint32(word) >> shift)
}

// store16 is for fields that only we write. It adds the difference, which
// leaves the other half of the word alone even if the guest is changing that.
func store16(p []byte, offset int, value uint16) {
	word, shift := wordAround(&p[offset])
	atomic.AddUint32(word, (uint32(value)-uint32(load16(p, offset)))<<shift)
}

func wordAround(field *byte) (word *uint32, shift uintptr) {
	past := uintptr(unsafe.Pointer(field)) % 4
	return (*uint32)(unsafe.Add(unsafe.Pointer(field), -int(past))), 8 * past
}
