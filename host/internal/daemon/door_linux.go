package daemon

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/waxvm/waxvm/host"
)

// linger is the least time that a daemon outlasts its last client, so that a script's commands share one.
const linger = time.Second

// A door is a listener that knows who is inside. A client that it has let in is never cut off by
// its shutting, and one that it hasn't gets no answer, and so starts another daemon.
type door struct {
	net.Listener

	mu       sync.Mutex
	inside   int
	lastLeft time.Time
	shut     bool
}

func (d *door) Accept() (net.Conn, error) {
	for {
		conn, err := d.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if d.enter() {
			return visitor{conn, sync.OnceFunc(d.leave)}, nil
		}
		conn.Close()
	}
}

func (d *door) enter() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.shut {
		d.inside++
	}
	return !d.shut
}

func (d *door) leave() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.inside--
	d.lastLeft = time.Now()
}

// shutIfEmptySince shuts the door unless somebody has been inside since then.
func (d *door) shutIfEmptySince(then time.Time) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.shut = d.inside == 0 && d.lastLeft.Before(then)
	return d.shut
}

// shutWhenUnneeded returns once it has shut the door, or ctx has ended. Only a client can wake
// a session, so if none came while the sessions were looked at, they are all still asleep.
func (d *door) shutWhenUnneeded(ctx context.Context, h *host.Host) {
	for awake := ""; ; {
		since := time.Now()
		select {
		case <-ctx.Done():
			return
		case <-time.After(linger):
		}
		if awake = findAwake(ctx, h, awake); awake == "" && d.shutIfEmptySince(since) {
			return
		}
	}
}

// findAwake names a session that has a VM, if any has. A good guess saves it from listing them all.
func findAwake(ctx context.Context, h *host.Host, guess string) string {
	if s, err := h.Session(ctx, guess); err == nil {
		if info, _ := s.Info(ctx); info.VM != nil {
			return guess
		}
	}
	all, _ := h.List(ctx) // a directory that has been deleted needs no daemon
	for _, info := range all {
		if info.VM != nil {
			return info.Name
		}
	}
	return ""
}

type visitor struct {
	net.Conn
	leave func()
}

func (v visitor) Close() error {
	v.leave()
	return v.Conn.Close()
}
