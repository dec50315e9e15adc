package vhostvsock

import (
	"errors"
	"fmt"
)

// A request is the type of a vhost-user message.
type request uint32

const (
	getFeatures         request = 1
	setFeatures         request = 2
	setOwner            request = 3
	resetOwner          request = 4
	setMemTable         request = 5
	setVringNum         request = 8
	setVringAddr        request = 9
	setVringBase        request = 10
	getVringBase        request = 11
	setVringKick        request = 12
	setVringCall        request = 13
	setVringErr         request = 14
	getProtocolFeatures request = 15
	setProtocolFeatures request = 16
	setVringEnable      request = 18
	getConfig           request = 24
)

const (
	featureEventIndex = 1 << 29
	featureProtocol   = 1 << 30
	featureVersion1   = 1 << 32
	features          = featureEventIndex | featureProtocol | featureVersion1

	protocolConfig = 1 << 9

	configHeaderSize = 12
	vringNoFD        = 1 << 8
)

// handlers has an entry for every request that QEMU may send, given the features that the device offers.
var handlers = map[request]struct {
	name    string
	minSize int
	handle  handler
}{
	getFeatures:         {"GET_FEATURES", 0, answer(features)},
	setFeatures:         {"SET_FEATURES", 8, (*device).setFeatures},
	setOwner:            {"SET_OWNER", 0, (*device).setOwner},
	resetOwner:          {"RESET_OWNER", 0, (*device).setOwner},
	setMemTable:         {"SET_MEM_TABLE", 8, (*device).setMemTable},
	setVringNum:         {"SET_VRING_NUM", 8, onRing((*device).setVringNum)},
	setVringAddr:        {"SET_VRING_ADDR", 40, onRing((*device).setVringAddr)},
	setVringBase:        {"SET_VRING_BASE", 8, onRing((*device).setVringBase)},
	getVringBase:        {"GET_VRING_BASE", 8, onRing((*device).getVringBase)},
	setVringKick:        {"SET_VRING_KICK", 8, onRing((*device).setVringKick)},
	setVringCall:        {"SET_VRING_CALL", 8, onRing((*device).setVringCall)},
	setVringErr:         {"SET_VRING_ERR", 8, ignore},
	getProtocolFeatures: {"GET_PROTOCOL_FEATURES", 0, answer(protocolConfig)},
	setProtocolFeatures: {"SET_PROTOCOL_FEATURES", 8, ignore},
	setVringEnable:      {"SET_VRING_ENABLE", 8, onRing((*device).setVringEnable)},
	getConfig:           {"GET_CONFIG", configHeaderSize, (*device).getConfig},
}

type handler func(*device, *message) error

// control serves one message from QEMU.
func (d *device) control() error {
	var m message
	defer m.close()
	if err := m.read(d.qemu); err != nil {
		return fmt.Errorf("read vhost-user message: %w", err)
	}
	h, known := handlers[m.request]
	if !known {
		return fmt.Errorf("vhost-user request %d: %w", m.request, errors.ErrUnsupported)
	}
	if len(m.body) < h.minSize {
		return fmt.Errorf("vhost-user %s: body has %d of %d bytes", h.name, len(m.body), h.minSize)
	}
	if err := h.handle(d, &m); err != nil {
		return fmt.Errorf("vhost-user %s: %w", h.name, err)
	}
	return nil
}

func ignore(*device, *message) error { return nil }

func answer(value uint64) handler {
	return func(d *device, m *message) error { return m.reply(d.qemu, le.AppendUint64(nil, value)) }
}

// onRing returns a handler that calls handle with the ring that the message's first byte names.
func onRing(handle func(*device, *ring, *message) error) handler {
	return func(d *device, m *message) error {
		switch index := m.body[0]; index {
		case 0:
			return handle(d, &d.rx, m)
		case 1:
			return handle(d, &d.tx, m)
		default:
			return fmt.Errorf("there is no ring %d", index)
		}
	}
}

// setOwner resets the device. QEMU sends this message first each time that it plugs the device in.
func (d *device) setOwner(*message) error {
	d.unplug()
	return nil
}

func (d *device) setFeatures(m *message) error {
	accepted := le.Uint64(m.body)
	for _, r := range []*ring{&d.rx, &d.tx} {
		r.eventIndex = accepted&featureEventIndex != 0
		if accepted&featureProtocol == 0 {
			r.enabled = true // No SET_VRING_ENABLE will come.
		}
	}
	return nil
}

func (d *device) getConfig(m *message) error {
	config := le.AppendUint64(nil, guestCID)
	offset, size := uint64(le.Uint32(m.body)), uint64(le.Uint32(m.body[4:]))
	if offset+size > uint64(len(config)) {
		return fmt.Errorf("%d bytes at %d are outside the configuration", size, offset)
	}
	return m.reply(d.qemu, append(m.body[:configHeaderSize], config[offset:offset+size]...))
}

func (d *device) setMemTable(m *message) error {
	mapped, err := mapMemory(m.body, m.fds)
	if err != nil {
		return err
	}
	d.memory.unmap()
	d.memory = mapped
	return errors.Join(d.rx.locate(mapped), d.tx.locate(mapped))
}

func (d *device) setVringNum(r *ring, m *message) error {
	size := le.Uint32(m.body[4:])
	if size == 0 || size > maxRingSize || size&(size-1) != 0 {
		return fmt.Errorf("ring size %d is not a power of two up to %d", size, maxRingSize)
	}
	r.size = uint16(size)
	return r.locate(d.memory)
}

func (d *device) setVringAddr(r *ring, m *message) error {
	r.descAt, r.usedAt, r.availAt = le.Uint64(m.body[8:]), le.Uint64(m.body[16:]), le.Uint64(m.body[24:])
	return r.locate(d.memory)
}

// setVringBase sets a ring's position. A resumed VM continues where it stopped. Any other position means that the
// guest's driver has restarted, which ends its connections.
func (d *device) setVringBase(r *ring, m *message) error {
	if base := le.Uint16(m.body[4:]); base != r.next {
		d.forgetGuest()
		r.next, r.published = base, base
	}
	return nil
}

func (d *device) getVringBase(r *ring, m *message) error {
	d.stopRing(r)
	return m.reply(d.qemu, le.AppendUint32(m.body[:4], uint32(r.next)))
}

// setVringKick starts a ring.
func (d *device) setVringKick(r *ring, m *message) error {
	kick, err := m.takeFD()
	if err != nil {
		return err
	}
	d.stopRing(r)
	r.kick = kick
	return errors.Join(d.poller.add(kick, onInput), r.locate(d.memory))
}

func (d *device) stopRing(r *ring) {
	if r.started() {
		d.poller.remove(r.kick)
		closeFD(r.kick)
		r.kick = noFD
	}
}

func (d *device) setVringCall(r *ring, m *message) (err error) {
	closeFD(r.call)
	r.call = noFD
	if le.Uint64(m.body)&vringNoFD == 0 {
		r.call, err = m.takeFD()
	}
	if r.started() {
		r.interrupt() // The last interrupt may have been lost on the old descriptor.
	}
	return err
}

func (d *device) setVringEnable(r *ring, m *message) error {
	r.enabled = le.Uint32(m.body[4:]) != 0
	return nil
}
