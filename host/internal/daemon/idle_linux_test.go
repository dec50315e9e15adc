package daemon

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// A fakeDaemon is an idleListener on in-memory connections, with sessions that the test wakes and puts to sleep.
type fakeDaemon struct {
	listener *idleListener
	incoming chan net.Conn
	awake    atomic.Bool
	checks   atomic.Int32 // calls of busy
	onCheck  func()       // if set, runs in each call of busy, after the answer is known
	exited   chan struct{}
}

// chanListener accepts the connections that are sent on a channel.
type chanListener struct {
	net.Listener
	conns chan net.Conn
}

func (l chanListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	default:
		return nil, net.ErrClosed
	}
}

func (d *fakeDaemon) start(t *testing.T) {
	d.incoming = make(chan net.Conn, 1)
	d.exited = make(chan struct{})
	d.listener = &idleListener{Listener: chanListener{conns: d.incoming}, changed: newNotifier()}
	go func() {
		defer close(d.exited)
		d.listener.stopWhenIdle(t.Context(), func() bool {
			d.checks.Add(1)
			awake := d.awake.Load()
			if d.onCheck != nil {
				d.onCheck()
			}
			return awake
		})
	}()
}

// connect returns the daemon's end of a new connection, or nil if the listener refused it.
func (d *fakeDaemon) connect() net.Conn {
	_, server := net.Pipe()
	d.incoming <- server
	conn, _ := d.listener.Accept()
	return conn
}

func (d *fakeDaemon) wantRunningFor(t *testing.T, duration time.Duration) {
	t.Helper()
	select {
	case <-d.exited:
		t.Fatal("the daemon exited while it was in use")
	case <-time.After(duration):
	}
}

func (d *fakeDaemon) wantExitAfterGrace(t *testing.T) {
	t.Helper()
	began := time.Now()
	<-d.exited
	if took := time.Since(began); took != idleGrace {
		t.Errorf("the daemon exited after %v, want %v", took, idleGrace)
	}
	if d.connect() != nil {
		t.Error("the daemon accepted a client after it had decided to exit")
	}
}

func TestUnusedDaemonExits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d fakeDaemon
		d.start(t)
		d.wantExitAfterGrace(t)
	})
}

func TestClientsKeepTheDaemon(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d fakeDaemon
		d.start(t)
		first, second := d.connect(), d.connect()
		first.Close()
		first.Close() // counts once
		d.wantRunningFor(t, time.Hour)
		second.Close()
		for range 5 { // the commands of a script
			d.wantRunningFor(t, idleGrace-time.Millisecond)
			d.connect().Close()
		}
		d.wantExitAfterGrace(t)
	})
}

func TestAwakeSessionKeepsTheDaemonUntilItsEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d fakeDaemon
		d.awake.Store(true)
		d.start(t)
		d.wantRunningFor(t, idleRecheck)
		if checks := d.checks.Load(); checks != 1 {
			t.Errorf("the load was checked %d times without an event, want once", checks)
		}
		d.awake.Store(false)
		d.listener.changed.notify()
		d.wantExitAfterGrace(t)
	})
}

func TestDaemonNoticesAChangeThatHasNoEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d fakeDaemon
		d.awake.Store(true)
		d.start(t)
		d.wantRunningFor(t, 2*idleGrace)
		d.awake.Store(false)
		d.wantRunningFor(t, idleRecheck-2*idleGrace)
		d.wantExitAfterGrace(t)
	})
}

func TestSessionWokenDuringTheCheckKeepsTheDaemon(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d fakeDaemon
		d.onCheck = sync.OnceFunc(func() {
			defer d.connect().Close()
			d.awake.Store(true)
		})
		d.start(t)
		d.wantRunningFor(t, time.Hour)
	})
}
