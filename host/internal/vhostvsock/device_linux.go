package vhostvsock

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"golang.org/x/sys/unix"
)

// A device is the whole state of the event loop.
type device struct {
	poller   *poller
	qemu     int
	listener int
	dialled  bool // the listener may have sockets to accept

	memory memory
	rx, tx ring // named as the guest sees them: it receives on rx

	sockets  map[int]*conn    // every connection, by descriptor
	ports    map[uint32]*conn // those that the guest knows of, by host port
	nextPort uint32
	ready    connQueue // connections that may have something for the guest
	resets   []address // resets that wait for a receive buffer

	// Scratch space, kept so that packets cost no allocation.
	pieces buffer
	slots  []slot
	vector vector
}

func newDevice(qemu, listener int) (*device, error) {
	p, err := newPoller()
	if err != nil {
		return nil, err
	}
	d := &device{
		poller:   p,
		qemu:     qemu,
		listener: listener,
		rx:       newRing(),
		tx:       newRing(),
		sockets:  map[int]*conn{},
		ports:    map[uint32]*conn{},
		// A restored guest may still hold sockets to an earlier device's ports.
		nextPort: rand.Uint32(),
	}
	err = errors.Join(
		unix.SetNonblock(qemu, false), // QEMU sends whole messages.
		unix.SetNonblock(listener, true),
		p.add(qemu, unix.EPOLLIN),
		p.add(listener, onInput),
	)
	if err != nil {
		d.release()
		return nil, fmt.Errorf("watch sockets: %w", err)
	}
	return d, nil
}

// step waits for work and does a bounded amount of it. It returns io.EOF when QEMU has exited.
func (d *device) step() error {
	events, err := d.poller.wait(d.waitTimeout())
	if err != nil {
		return err
	}
	message := false
	for _, event := range events {
		// A kick needs no handling: every step looks at both rings.
		switch fd := int(event.Fd); fd {
		case d.qemu:
			message = true
		case d.listener:
			d.dialled = true
		default:
			d.socketEvent(fd, event.Events)
		}
	}
	d.accept()
	if d.running() {
		if err := d.transmit(); err != nil {
			return fmt.Errorf("read the guest's transmit ring: %w", err)
		}
		if err := d.receive(); err != nil {
			return fmt.Errorf("fill the guest's receive ring: %w", err)
		}
	}
	// The message is handled last, so that the guest's final packets are processed before a request to stop.
	if message {
		return d.control()
	}
	return nil
}

func (d *device) running() bool { return d.rx.running() && d.tx.running() }

// waitTimeout returns how long the loop may sleep. It first asks the guest for a kick on each ring that the loop
// is waiting for.
func (d *device) waitTimeout() time.Duration {
	if !d.running() || d.tx.awaitKick() && (!d.hasOutput() || d.rx.awaitKick()) {
		return forever
	}
	return 0
}

// forgetGuest ends the connections of a guest driver that is gone. Requests that the driver never saw wait for the
// next driver.
func (d *device) forgetGuest() {
	for _, c := range d.ports {
		d.finish(c)
	}
	d.resets = d.resets[:0]
}

// unplug returns the device to the state in which QEMU first finds it.
func (d *device) unplug() {
	d.forgetGuest()
	for _, r := range []*ring{&d.rx, &d.tx} {
		d.stopRing(r)
		closeFD(r.call)
		*r = newRing()
	}
	d.memory.unmap()
	d.memory = nil
}

// drain writes to the host's sockets what the guest sent before QEMU exited.
func (d *device) drain() error {
	d.unplug()
	d.poller.remove(d.qemu)
	for _, c := range d.sockets {
		d.finish(c)
	}
	deadline := time.Now().Add(drainTimeout)
	for left := drainTimeout; left > 0 && len(d.sockets) > 0; left = time.Until(deadline) {
		events, err := d.poller.wait(left)
		if err != nil {
			return err
		}
		for _, event := range events {
			d.socketEvent(int(event.Fd), event.Events)
		}
	}
	return nil
}

func (d *device) release() {
	d.unplug()
	for _, c := range d.sockets {
		d.close(c)
	}
	closeFD(d.poller.fd)
}
