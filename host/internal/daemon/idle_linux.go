package daemon

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/waxvm/waxvm/host/internal/listen"
)

// idleGrace is how long a daemon stays after its last client or VM has gone, so that a script's commands share one daemon.
const idleGrace = time.Second

// A notifier signals that something has changed. Signals that have not yet been received merge into one.
type notifier chan struct{}

func newNotifier() notifier { return make(notifier, 1) }

func (n notifier) notify() {
	select {
	case n <- struct{}{}:
	default:
	}
}

// An idleListener counts its open connections, and stops accepting more once the daemon is idle.
// It never cuts off a client that it has accepted. A client that comes too late gets no answer, and starts another daemon.
type idleListener struct {
	net.Listener
	changed notifier // notified when a client disconnects, and by whatever else may have made the daemon idle

	mu             sync.Mutex
	clients        int
	lastDisconnect time.Time
	stopped        bool
}

func (l *idleListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if l.addClient() {
			return listen.OnClose(conn, l.removeClient), nil
		}
		conn.Close()
	}
}

// addClient counts a new client and returns true, unless the listener has stopped.
func (l *idleListener) addClient() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopped {
		return false
	}
	l.clients++
	return true
}

func (l *idleListener) removeClient() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.clients--
	l.lastDisconnect = time.Now()
	l.changed.notify()
}

const idleRecheck = 30 * time.Second

// stopWhenIdle waits until there are no clients and busy returns false, and then stops accepting clients.
// It also returns if ctx ends. It calls busy idleGrace after its start and after each change. Some changes have no
// notification, such as the renaming of a parent of the state directory, so a busy daemon also looks again after idleRecheck.
func (l *idleListener) stopWhenIdle(ctx context.Context, busy func() bool) {
	grace := time.NewTimer(idleGrace)
	defer grace.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.changed:
			grace.Reset(idleGrace)
		case <-grace.C:
			// Only a client can wake a session. So if no client was connected while busy ran, its answer still holds.
			since := time.Now().Add(-idleGrace)
			if busy() {
				grace.Reset(idleRecheck)
			} else if l.stopIfUnusedSince(since) {
				return
			}
		}
	}
}

// stopIfUnusedSince stops accepting clients and returns true, unless a client has been connected after t.
func (l *idleListener) stopIfUnusedSince(t time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stopped = l.clients == 0 && !l.lastDisconnect.After(t)
	return l.stopped
}
