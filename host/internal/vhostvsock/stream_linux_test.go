package vhostvsock

import (
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

// noise returns the same bytes for the same size.
func noise(size int) []byte {
	p := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte(words(uint64(size), 0, 0, 0))).Read(p)
	return p
}

func TestBulk(t *testing.T) {
	for name, tt := range map[string]struct {
		accepted uint64
		base     uint16
		rxShape  []int
		window   uint32
		size     int
	}{
		"like Linux":            {features, 0, []int{3776}, 256 << 10, 8 << 20},
		"no event index":        {features &^ featureEventIndex, 0, []int{3776}, 256 << 10, 4 << 20},
		"chained receive":       {features, 0, []int{10, 0, 50, 4096, 7}, 256 << 10, 2 << 20},
		"ring positions wrap":   {features, math.MaxUint16 - 9, []int{3776}, 256 << 10, 2 << 20},
		"small guest window":    {features, 0, []int{3776}, 128, 32 << 10},
		"window above the ring": {features, 0, []int{3776}, 16 << 20, 4 << 20},
	} {
		t.Run(name, func(t *testing.T) {
			f := serve(t)
			f.plug()
			g := newDriver(f, tt.accepted, tt.base)
			g.rxShape = nil
			for _, size := range tt.rxShape {
				g.rxShape = append(g.rxShape, make([]byte, size))
			}
			s := g.up().request(f.dial("CONNECT 2024\n"))
			s.window = tt.window
			s.accept()

			data := noise(tt.size)
			var host sync.WaitGroup
			defer host.Wait()
			host.Go(func() {
				s.hostWrites(data)
				s.hostReads(data)
			})
			s.guestReads(data)
			s.write(data)
		})
	}
}

func TestCreditCountersWrap(t *testing.T) {
	const start = math.MaxUint32 - 10
	c := credit{sent: start, consumed: start, announced: start}
	c.note(header{window: 100, consumed: start})
	c.stamp(header{size: 30})
	if got := c.sendable(); got != 70 {
		t.Errorf("sendable = %d, want 70", got)
	}
	if c.consumed += 49; c.updateDue() {
		t.Error("an update is due before half the window is used")
	}
	if c.consumed++; !c.updateDue() {
		t.Error("no update is due at half the window")
	}
	if c.note(header{window: 20, consumed: start}); c.sendable() != 0 {
		t.Errorf("sendable = %d after the window shrank", c.sendable())
	}
}

func TestCreditIsSentOnRequestButNotPerPacket(t *testing.T) {
	s := boot(t).connect()
	s.write([]byte("abc"))
	s.expectSilence()
	s.send(s.packet(opCreditRequest), nil)
	if h := s.expect(opCreditUpdate); h.consumed != 3 || h.window != window {
		t.Errorf("got update %+v", h)
	}
}

func TestOneInterruptServesABatch(t *testing.T) {
	for _, accepted := range []uint64{features, features &^ featureEventIndex} {
		f := serve(t)
		f.plug()
		s := newDriver(f, accepted, 0).up().connect()
		store16(s.rx.avail, 4+2*queueSize, s.rx.got)
		for _, want := range []uint64{1, 0} {
			s.sync()
			s.rx.interrupts()
			s.hostWrites(noise(20_000))
			s.sync()
			if got := s.rx.interrupts(); got != want {
				t.Errorf("features %#x: %d interrupts for %d packets, want %d", accepted, got, s.rx.pending(), want)
			}
			store16(s.rx.avail, ringFlags, availNoInterrupt)
		}
	}
}

func TestStalledHostBlocksNoOther(t *testing.T) {
	g := boot(t)
	stalled, other := g.connect(), g.connect()
	sent := stalled.stall()
	other.ping()

	stalled.close()
	g.expect(opReset)
	other.ping()
	if _, err := stalled.host.Write([]byte("x")); !errors.Is(err, unix.EPIPE) {
		t.Errorf("write to a closed guest: %v", err)
	}
	stalled.hostReads(sent)
	wantEOF(t, stalled.host)
}

func TestStalledHostResumes(t *testing.T) {
	s := boot(t).connect()
	s.hostReads(s.stall())
	s.write([]byte("more"))
	s.hostReads([]byte("more"))
}

func TestStalledGuestBlocksNoOther(t *testing.T) {
	g := boot(t)
	stalled := g.request(g.dial("CONNECT 2024\nearly"))
	stalled.window = 0
	stalled.accept()
	g.connect().ping()
	g.expectSilence()

	stalled.window = 2
	g.send(stalled.packet(opCreditUpdate), nil)
	stalled.guestReads([]byte("early"))
}

func TestHostCloseDeliversItsData(t *testing.T) {
	s := boot(t).connect()
	s.hostWrites([]byte("last words"))
	check(t, s.host.Close())
	s.guestReads([]byte("last words"))
	if h := s.expect(opShutdown); h.flags != shutdownBoth {
		t.Errorf("shutdown flags are %d", h.flags)
	}
}

func TestWriteToClosedHostKeepsItsData(t *testing.T) {
	g := boot(t)
	s := g.request(g.dial("CONNECT 2024\nlast words"))
	s.window = 0
	check(t, s.accept().host.Close())
	s.sendData([]byte("unheard"))
	if h := s.expect(opShutdown); h.flags != shutdownReceive {
		t.Errorf("shutdown flags are %d", h.flags)
	}
	s.window = 100
	s.send(s.packet(opCreditUpdate), nil)
	s.guestReads([]byte("last words"))
	s.expect(opShutdown)
}

func TestShutdownFlagsAccumulate(t *testing.T) {
	s := boot(t).connect()
	h := s.packet(opShutdown)
	h.flags = shutdownReceive
	s.send(h, nil)
	s.write([]byte("still talking"))
	s.expectSilence()
	h.flags = shutdownSend
	s.send(h, nil)
	s.expect(opReset)
	s.hostReads([]byte("still talking"))
	wantEOF(t, s.host)
}

// stepped gives a connection whose device runs only when the test steps it.
func stepped(t testing.TB) (*device, *stream) {
	f := newFrontEnd(t)
	d, err := newDevice(f.backEnd.qemu, f.backEnd.listener)
	check(t, err)
	t.Cleanup(d.release)
	d.nextPort = 0

	var turning sync.WaitGroup
	defer turning.Wait()
	turning.Go(func() {
		for d.ports[firstHostPort] == nil || d.ports[firstHostPort].state != established {
			if d.step() != nil {
				return
			}
		}
	})
	return d, newDriver(f, features, 0).up().connect()
}

func TestPacketsCostNoAllocation(t *testing.T) {
	d, s := stepped(t)
	data := noise(5000)
	h := s.packet(opData)
	h.size = 4000
	s.send(h, data[:h.size])
	head := le.Uint16(s.tx.avail[4+2:])
	allocations := testing.AllocsPerRun(20, func() {
		s.hostWrites(data)
		s.tx.offerHead(head)
		if err := d.step(); err != nil {
			t.Error(err)
		}
	})
	if allocations > 0 || s.rx.pending() < 40 {
		t.Errorf("%v allocations a turn, over %d packets", allocations, s.rx.pending())
	}
}

func TestIdleDeviceSleeps(t *testing.T) {
	d, _ := stepped(t)
	_, err := d.poller.wait(0) // The driver's last kick.
	check(t, err)
	events, err := d.poller.wait(0)
	if patience := d.waitTimeout(); patience != forever || len(events) > 0 || err != nil {
		t.Errorf("would wake after %v, with events %v, %v", patience, events, err)
	}
}
