package route

import "sync"

// Boots remembers the boot in which each session was last woken. A call can then try that boot first, and needs no
// RPC to wake a session that has stayed awake. The zero value is ready to use, and a nil Boots remembers nothing.
//
// Use Boots only with a connection that lasts as long as its server does. If a connection is lost in the first try,
// the client can't tell whether the boot had ended before the call or during it, and must report an interruption.
type Boots struct {
	mu   sync.Mutex
	last map[string]lastBoot // by the session's name
}

type lastBoot struct{ sessionID, boot string }

const maxBoots = 4096

func (b *Boots) remember(session string, last lastBoot) {
	if b == nil || last.sessionID == "" || last.boot == "" {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.last == nil || len(b.last) == maxBoots {
		b.last = map[string]lastBoot{}
	}
	b.last[session] = last
}

// InLastBoot returns the route bound to the session and the boot that Wake found last. It returns false if
// there is none. The binding may be out of date, so use it with IfAwake.
func (r Route) InLastBoot() (Route, bool) {
	if r.Boots == nil {
		return r, false
	}
	r.Boots.mu.Lock()
	defer r.Boots.mu.Unlock()
	last, ok := r.Boots.last[r.Session]
	if !ok || r.SessionID != "" && r.SessionID != last.sessionID {
		return r, false
	}
	r.SessionID, r.Boot = last.sessionID, last.boot
	return r, true
}
