package vhostvsock

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestGuestCannotConnect(t *testing.T) {
	g := boot(t)
	g.send((&stream{hostPort: 80}).packet(opRequest), nil)
	if h := g.expect(opReset); h.srcPort != 80 || h.dstPort != testPort {
		t.Errorf("reset is misaddressed: %+v", h)
	}
}

func TestBadPacketResetsItsConnection(t *testing.T) {
	for name, tt := range map[string]struct {
		spoil   func(*header)
		payload int
	}{
		"unknown op":        {func(h *header) { h.op = 99 }, 0},
		"second response":   {func(h *header) { h.op = opResponse }, 0},
		"not a stream":      {func(h *header) { h.socketType = 2 }, 0},
		"size over chain":   {func(h *header) { h.size = 11 }, 10},
		"size over a limit": {func(h *header) { h.size = maxPayload + 1 }, maxPayload + 1},
	} {
		t.Run(name, func(t *testing.T) {
			g := boot(t)
			s, other := g.connect(), g.connect()
			h := s.packet(opData)
			tt.spoil(&h)
			g.send(h, noise(tt.payload))
			g.expect(opReset)
			wantEOF(t, s.host)
			other.ping()
		})
	}
}

func TestStrayPacketsAreDropped(t *testing.T) {
	s := boot(t).connect()
	s.tx.offer(0, encode(s.packet(opReset))[:headerSize-1])
	for _, spoil := range []func(*header){
		func(h *header) { h.srcCID++ },
		func(h *header) { h.dstCID++ },
		func(h *header) { h.srcPort++ },
	} {
		h := s.packet(opReset)
		spoil(&h)
		s.send(h, nil)
	}
	s.expectSilence()
	s.ping()
}

func TestDataBeforeResponseIsRefused(t *testing.T) {
	g := boot(t)
	s := g.request(g.dial("CONNECT 2024\n"))
	s.sendData([]byte("OK 1\n"))
	g.expect(opReset)
	wantEOF(t, s.host)
}

func TestCreditOverrunIsReset(t *testing.T) {
	s := boot(t).connect()
	s.stall()
	for range window / maxPayload {
		s.sendData(noise(maxPayload))
	}
	s.sendData([]byte("x"))
	s.expect(opReset)
}

func TestTransmitNeverWaitsForReceiveBuffers(t *testing.T) {
	f := serve(t)
	f.plug()
	g := newDriver(f, features, 0)
	g.resume()
	for range 2 * maxResets {
		g.send((&stream{hostPort: 80}).packet(opRequest), nil)
	}
	g.sync()
	g.fill()
	for range maxResets {
		g.expect(opReset)
	}
	g.expectSilence()
}

var badDescriptors = []struct {
	want  string
	table []byte
}{
	{"outside guest memory", descriptor(ramSize-1, 2, 0, 0)},
	{"outside guest memory", descriptor(1<<64-1, 100, 0, 0)},
	{"outside a ring", descriptor(0, 1, descNext, queueSize)},
	{"loops", descriptor(0, 1, descNext, 0)},
	{"wrong flags", descriptor(0, 100, descWritable, 0)},
	{"wrong flags", descriptor(0, 16, 4, 0)}, // indirect
}

func TestBadRingIsAnError(t *testing.T) {
	try := func(want string, spoil func(*driver)) {
		t.Run(want, func(t *testing.T) {
			s := boot(t).connect()
			s.sync()
			spoil(s.driver)
			wantError(t, s.result(), want)
			wantEOF(t, s.host)
		})
	}
	for _, tt := range badDescriptors {
		try(tt.want, func(g *driver) {
			copy(g.tx.desc, tt.table)
			g.tx.offerHead(0)
		})
	}
	try("outside a ring", func(g *driver) { g.tx.offerHead(queueSize) })
	try("129 buffers are offered", func(g *driver) {
		g.tx.offered += queueSize
		g.tx.offerHead(0)
		g.tx.kickNow()
	})
	for want, desc := range map[string][]byte{
		"too small for data": descriptor(rxBuffers, headerSize, descWritable, 0),
		"wrong flags":        descriptor(rxBuffers, 100, 0, 0),
	} {
		try(want, func(g *driver) {
			copy(g.rx.desc, bytes.Repeat(desc, queueSize))
			g.dial("CONNECT 2024\n")
		})
	}
}

func TestTruncatedMemoryIsAnError(t *testing.T) {
	for name, size := range map[string]int64{"rings": 0, "buffers": rxBuffers} {
		t.Run(name, func(t *testing.T) {
			d, s := stepped(t)
			check(t, unix.Ftruncate(s.ramFD, size))
			s.hostWrites([]byte("x"))
			if err := d.run(); !errors.Is(err, errMemoryGone) {
				t.Errorf("got %v, want %v", err, errMemoryGone)
			}
		})
	}
}

// FuzzRings lets the guest write anything in both rings and in its buffers.
// The device must not panic or fault, and must become idle.
func FuzzRings(f *testing.F) {
	const packets = 32 << 10
	s := stream{hostPort: firstHostPort, window: 100}
	for op := range opCreditRequest + 2 {
		h := s.packet(op)
		h.size, h.flags = 5, shutdownBoth
		table := slices.Concat(descriptor(packets, 40, descNext, 1), descriptor(packets+40, 9, 0, 0))
		f.Add(table, []byte{0, 0, 3, 0}, descriptor(rxBuffers, 45, descWritable, 0), []byte{0, 0, 9, 0}, append(encode(h), "hello"...))
	}
	for _, tt := range badDescriptors {
		f.Add(tt.table, []byte{0, 0, 2, 0}, []byte{}, []byte{}, []byte{})
		f.Add([]byte{}, []byte{}, bytes.Repeat(tt.table, 2), []byte{}, []byte{})
	}
	f.Fuzz(func(t *testing.T, txDesc, txAvail, rxDesc, rxAvail, data []byte) {
		d, s := stepped(t)
		copy(s.tx.desc, txDesc)
		copy(s.tx.avail, txAvail)
		copy(s.rx.desc, rxDesc)
		copy(s.rx.avail, rxAvail)
		copy(s.ram[packets:], data)
		s.hostWrites(noise(5000))
		s.tx.kickNow()
		for turns := 0; d.step() == nil && d.waitTimeout() == 0; turns++ {
			if turns > 1<<16 {
				t.Fatal("the device spins")
			}
		}
		for _, c := range d.sockets {
			if len(c.backlog) > window {
				t.Errorf("backlog of %d bytes", len(c.backlog))
			}
		}
	})
}

// FuzzPackets sends well-formed chains of any packets for one connection,
// which must not disturb another.
func FuzzPackets(f *testing.F) {
	s := stream{window: 100}
	for op := range opCreditRequest + 2 {
		h := s.packet(op)
		h.size, h.flags = 5, shutdownSend
		f.Add(slices.Concat(encode(h), encode(s.packet(opCreditRequest))))
	}
	f.Fuzz(func(t *testing.T, headers []byte) {
		g := boot(t)
		s, other := g.connect(), g.connect()
		s.hostWrites(noise(5000))
		for p := range slices.Chunk(headers[:min(len(headers), 50*headerSize)], headerSize) {
			h := readHeader(buffer{p})
			h.dstPort = s.hostPort
			g.send(h, noise(1000))
		}
		for g.sync(); g.rx.pending() > 0; g.sync() {
			if h, _ := g.receive(); h.srcPort != s.hostPort {
				t.Fatalf("got packet %+v", h)
			}
		}
		other.ping()
	})
}
