//go:build linux

package engine

import (
	"sync"
	"time"

	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
)

// A client removes its own throwaway session. In case the client dies first, the host removes
// such a session once no request has named it for protocol.ThrowawayLifetime.

// throwaways has a timer for each of a project's throwaway sessions.
type throwaways struct {
	mu     sync.Mutex
	timers map[string]*time.Timer // by the session's name
}

// expireIfThrowaway starts a session's timer, if the session is a throwaway.
func (p *Project) expireIfThrowaway(name string) {
	if !p.env.Store.Sessions.Dir(name).IsThrowaway() {
		return
	}
	t := &p.throwaways
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.timers == nil {
		t.timers = map[string]*time.Timer{}
	}
	if old := t.timers[name]; old != nil {
		old.Stop()
	}
	t.timers[name] = time.AfterFunc(protocol.ThrowawayLifetime, func() {
		t.mu.Lock()
		delete(t.timers, name)
		t.mu.Unlock()
		if err := p.removeIfThrowaway(name); err != nil && !errkind.NotFound.Matches(err) && !errkind.Closed.Matches(err) {
			p.env.Logger.Warn("can't remove a throwaway session", "session", name, "error", err)
		}
	})
}

func (p *Project) removeIfThrowaway(name string) error {
	end, err := p.engine.Begin()
	if err != nil {
		return err
	}
	defer end()
	s, release, err := p.Session(p.engine.Context(), name)
	if err != nil {
		return err
	}
	defer release()
	if !p.env.Store.Sessions.Dir(name).IsThrowaway() { // the throwaway is gone, and a lasting session has its name
		return nil
	}
	return s.Remove(p.engine.Context())
}

// Touch notes that a request has named a session.
func (p *Project) Touch(name string) {
	p.throwaways.mu.Lock()
	defer p.throwaways.mu.Unlock()
	if timer := p.throwaways.timers[name]; timer != nil {
		timer.Reset(protocol.ThrowawayLifetime)
	}
}

func (t *throwaways) stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, timer := range t.timers {
		timer.Stop()
	}
}
