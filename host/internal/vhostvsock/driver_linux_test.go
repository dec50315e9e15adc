package vhostvsock

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	queueSize = 128

	// Each descriptor owns bufferSize bytes. Transmit descriptor 0 starts just
	// below ramSplit, so its buffer crosses from one region to the other.
	bufferSize = 4096
	rxBuffers  = 64 << 10
	txBuffers  = ramSplit - 20

	testPort = 2024
)

// A queue is the driver's side of a ring.
type queue struct {
	t                  testing.TB
	ram                []byte
	at, buffers        int
	desc, avail, used  []byte
	kick, call         int
	eventIndex         bool
	base, offered, got uint16
	free               []uint16
}

func newQueue(f *frontEnd, at, buffers int, base uint16) *queue {
	area := f.ram[at:][:3*4096]
	clear(area)
	q := &queue{
		t: f.t, ram: f.ram, at: at, buffers: buffers,
		desc: area, avail: area[4096:], used: area[2*4096:],
		kick: newEventFD(f.t), call: newEventFD(f.t),
		base: base, offered: base, got: base,
	}
	store16(q.avail, ringIndex, base)
	store16(q.used, ringIndex, base)
	for index := range uint16(queueSize) {
		q.free = append(q.free, index)
	}
	return q
}

func (q *queue) addresses(index int) []byte {
	at := uint64(qemuBase + q.at)
	return words(uint64(index), at, at+2*4096, at+4096, 0)
}

func descriptor(address uint64, size uint32, flags, next uint16) []byte {
	return words(address, uint64(size)|uint64(flags)<<32|uint64(next)<<48)
}

// offer makes a chain of one descriptor for each piece.
func (q *queue) offer(access uint16, pieces ...[]byte) {
	chain := q.free[:len(pieces)]
	q.free = q.free[len(pieces):]
	for i, index := range chain {
		flags, next := access, uint16(0)
		if i+1 < len(chain) {
			flags, next = flags|descNext, chain[i+1]
		}
		at := q.buffers + int(index)*bufferSize
		copy(q.ram[at:], pieces[i])
		copy(q.desc[index*descSize:], descriptor(uint64(at), uint32(len(pieces[i])), flags, next))
	}
	q.offerHead(chain[0])
}

// offerHead kicks only if the device asked for it, as Linux does.
func (q *queue) offerHead(head uint16) {
	le.PutUint16(q.avail[4+2*(q.offered%queueSize):], head)
	q.offered++
	store16(q.avail, ringIndex, q.offered)
	if !q.eventIndex || load16(q.used, 4+8*queueSize) == q.offered-1 {
		q.kickNow()
	}
}

func (q *queue) kickNow() {
	_, err := unix.Write(q.kick, words(1))
	check(q.t, err)
}

func (q *queue) pending() int { return int(load16(q.used, ringIndex) - q.got) }

// interrupts counts those since it was last called.
func (q *queue) interrupts() uint64 {
	count := words(0)
	if _, err := unix.Read(q.call, count); !errors.Is(err, unix.EAGAIN) {
		check(q.t, err)
	}
	return le.Uint64(count)
}

// take frees the next used chain and returns what the device wrote in it. It
// never polls, so a lost interrupt fails the test.
func (q *queue) take() []byte {
	q.t.Helper()
	for store16(q.avail, 4+2*queueSize, q.got); q.pending() == 0; q.interrupts() {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(q.call), Events: unix.POLLIN}}, int(testTimeout.Milliseconds()))
		if n == 0 && err == nil {
			q.t.Fatal("no interrupt came")
		}
	}
	entry := q.used[4+8*(q.got%queueSize):]
	q.got++
	var data []byte
	for index, more := le.Uint16(entry), true; more; {
		desc := q.desc[index*descSize:]
		data = append(data, q.ram[le.Uint64(desc):][:le.Uint32(desc[8:])]...)
		q.free = append(q.free, index)
		index, more = le.Uint16(desc[14:]), le.Uint16(desc[12:])&descNext != 0
	}
	return data[:le.Uint32(entry[4:])]
}

// A driver plays the guest's kernel.
type driver struct {
	*frontEnd
	accepted uint64
	rx, tx   *queue
	rxShape  [][]byte // the descriptors of each receive buffer
}

func newDriver(f *frontEnd, accepted uint64, base uint16) *driver {
	g := &driver{
		frontEnd: f, accepted: accepted,
		rx: newQueue(f, 0, rxBuffers, base), tx: newQueue(f, 16<<10, txBuffers, base),
		rxShape: [][]byte{make([]byte, 3776)},
	}
	g.rx.eventIndex = accepted&featureEventIndex != 0
	g.tx.eventIndex = g.rx.eventIndex
	return g
}

// boot gives a running device with a driver like Linux's.
func boot(t testing.TB) *driver {
	f := serve(t)
	f.plug()
	return newDriver(f, features, 0).up()
}

func (g *driver) up() *driver {
	g.resume()
	g.fill()
	return g
}

func (g *driver) pause()  { g.stop(g.rx, g.tx) }
func (g *driver) resume() { g.start(g.accepted, g.rx, g.tx) }

func (g *driver) fill() {
	for len(g.rx.free) >= len(g.rxShape) {
		g.rx.offer(descWritable, g.rxShape...)
	}
}

func encode(h header) []byte {
	p := make([]byte, headerSize)
	h.writeTo(buffer{p})
	return p
}

func (g *driver) send(h header, payload []byte) {
	pieces := slices.AppendSeq([][]byte{encode(h)}, slices.Chunk(payload, bufferSize))
	for len(g.tx.free) < len(pieces) {
		g.tx.take()
	}
	g.tx.offer(0, pieces...)
}

func (g *driver) receive() (header, []byte) {
	g.t.Helper()
	packet := g.rx.take()
	g.fill()
	h := readHeader(buffer{packet})
	if h.srcCID != 2 || h.dstCID != 3 || h.socketType != 1 || int(h.size) != len(packet)-44 {
		g.t.Fatalf("malformed packet of %d bytes: %+v", len(packet), h)
	}
	return h, packet[headerSize:]
}

func (g *driver) expect(want op) header {
	g.t.Helper()
	h, _ := g.receive()
	if h.op != want {
		g.t.Fatalf("got packet %+v, want op %d", h, want)
	}
	return h
}

func (g *driver) expectSilence() {
	g.t.Helper()
	if g.sync(); g.rx.pending() > 0 {
		h, _ := g.receive()
		g.t.Fatalf("got packet %+v, want none", h)
	}
}

// A stream is both ends of one connection.
type stream struct {
	*driver
	host     net.Conn
	hostPort uint32

	window, consumed               uint32
	hostWindow, hostConsumed, sent uint32
}

// request takes the request that host has made, without answering it.
func (g *driver) request(host net.Conn) *stream {
	g.t.Helper()
	h := g.expect(opRequest)
	if h.dstPort != testPort {
		g.t.Fatalf("request is for port %d", h.dstPort)
	}
	return &stream{driver: g, host: host, hostPort: h.srcPort, window: 256 << 10, hostWindow: h.window}
}

func (s *stream) accept() *stream {
	s.t.Helper()
	s.send(s.packet(opResponse), nil)
	s.hostReads(fmt.Appendf(nil, "OK %d\n", s.hostPort))
	return s
}

func (g *driver) connect() *stream {
	g.t.Helper()
	return g.request(g.dial("CONNECT 2024\n")).accept()
}

func (s *stream) packet(op op) header {
	return header{
		srcCID: 3, srcPort: testPort, dstCID: 2, dstPort: s.hostPort,
		socketType: 1, op: op, window: s.window, consumed: s.consumed,
	}
}

func (s *stream) sendData(p []byte) {
	h := s.packet(opData)
	h.size = uint32(len(p))
	s.sent += h.size
	s.send(h, p)
}

func (s *stream) close() {
	h := s.packet(opShutdown)
	h.flags = shutdownBoth
	s.send(h, nil)
}

func (s *stream) credit() int { return int(min(s.window, s.hostWindow) - (s.sent - s.hostConsumed)) }

// write keeps to its credit and, like Linux, never asks for more.
func (s *stream) write(p []byte) {
	s.t.Helper()
	for len(p) > 0 {
		for s.credit() == 0 {
			s.hostConsumed = s.expect(opCreditUpdate).consumed
		}
		n := min(len(p), s.credit(), maxPayload)
		s.sendData(p[:n])
		p = p[n:]
	}
}

// stall sends until the host's socket and the backlog are full.
func (s *stream) stall() (sent []byte) {
	for s.credit() > 0 {
		p := noise(s.credit())
		s.write(p)
		sent = append(sent, p...)
		for s.sync(); s.rx.pending() > 0; {
			s.hostConsumed = s.expect(opCreditUpdate).consumed
		}
	}
	return sent
}

// guestReads grants credit only once it has run out, to catch an overrun.
func (s *stream) guestReads(want []byte) {
	s.t.Helper()
	for unread := uint32(0); len(want) > 0; {
		h, payload := s.receive()
		s.hostConsumed = h.consumed
		if h.srcPort != s.hostPort || h.op != opData && h.op != opCreditUpdate || !bytes.HasPrefix(want, payload) {
			s.t.Fatalf("wrong packet with %d bytes to go: %+v", len(want), h)
		}
		want, unread = want[len(payload):], unread+h.size
		if unread > s.window {
			s.t.Fatalf("got %d bytes on a credit of %d", unread, s.window)
		}
		if unread == s.window || len(want) == 0 {
			s.consumed, unread = s.consumed+unread, 0
			s.send(s.packet(opCreditUpdate), nil)
		}
	}
}

func (s *stream) hostWrites(p []byte) {
	if _, err := s.host.Write(p); err != nil {
		s.t.Error(err)
	}
}

func (s *stream) hostReads(want []byte) {
	s.t.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(s.host, got); err != nil || !bytes.Equal(got, want) {
		s.t.Errorf("host read %d bytes, %.20q, %v; want %d, %.20q", n, got, err, len(want), want)
	}
}

// ping shows that data flows both ways.
func (s *stream) ping() {
	s.t.Helper()
	s.hostWrites([]byte("ping"))
	s.guestReads([]byte("ping"))
	s.write([]byte("pong"))
	s.hostReads([]byte("pong"))
}

func wantEOF(t testing.TB, host net.Conn) {
	t.Helper()
	if rest, err := io.ReadAll(host); len(rest) > 0 || err != nil {
		t.Fatalf("host read %.20q, %v; want EOF", rest, err)
	}
}
