//go:build linux

package engine

import (
	"errors"
	"sync"
	"time"

	"github.com/waxvm/waxvm/host/internal/session"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
)

// The host removes two kinds of session unasked: a throwaway whose client has died, and a session whose spec has a deadline
// for that. Their timers are here, since a session that is asleep is not in the registry.

// removalRetry is how long the host waits after it has failed to remove a session at its deadline.
const removalRetry = time.Minute

// expireIfThrowaway has a throwaway session removed once no request has named it for protocol.ThrowawayLifetime.
func (p *Project) expireIfThrowaway(name string) {
	dir := p.Dir(name)
	if !dir.IsThrowaway() {
		return
	}
	p.throwaways.set(name, p.throwawayLifeLeft(dir), func() {
		if p.env.Store.IsShared() && p.throwawayLifeLeft(dir) > 0 { // a request has named it on another node
			p.expireIfThrowaway(name)
			return
		}
		_ = p.expire(name, func(s *session.Session) error {
			if !dir.IsThrowaway() { // the throwaway is gone, and a lasting session has its name
				return nil
			}
			return s.Remove(p.engine.Context())
		})
	})
}

// touchInterval is how often, at most, a node of a fleet notes on the volume that a request has named a session.
const touchInterval = time.Minute

// throwawayLifeLeft returns how long a throwaway session has if no request names it.
func (p *Project) throwawayLifeLeft(dir state.Dir) time.Duration {
	if used, err := dir.ThrowawayUsed(); p.env.Store.IsShared() && err == nil {
		return protocol.ThrowawayLifetime + touchInterval - time.Since(used)
	}
	return protocol.ThrowawayLifetime
}

// Touch notes that a request has named a session.
func (p *Project) Touch(name string) {
	if !p.env.Store.IsShared() {
		p.throwaways.restart(name, protocol.ThrowawayLifetime)
	} else if !p.touched.has(name) {
		p.touched.set(name, touchInterval, func() {})
		p.Dir(name).SetThrowawayUsed(time.Now())
	}
}

// expireIfDeadline has a session removed at its deadline, if its spec asks for that.
func (p *Project) expireIfDeadline(name string) {
	record, err := p.Dir(name).Load()
	if state.IsTransient(err) {
		p.scheduleRemoval(name, time.Now().Add(removalRetry))
	} else {
		p.scheduleRemoval(name, record.Deadline.Removal())
	}
}

// scheduleRemoval is the project's [session.Env.ScheduleRemoval].
func (p *Project) scheduleRemoval(name string, at time.Time) {
	if at.IsZero() {
		p.deadlines.cancel(name)
		return
	}
	p.deadlines.set(name, time.Until(at), func() {
		if err := p.expire(name, (*session.Session).RemoveIfDue); err != nil && !errkind.Damaged.Matches(err) {
			p.scheduleRemoval(name, time.Now().Add(removalRetry))
		}
	})
}

// expire calls remove with a session, and logs any failure. It is no failure if the session is gone, or the host is closed.
// Nor is it one if another node of the fleet has the session, since that node has timers of its own.
func (p *Project) expire(name string, remove func(*session.Session) error) error {
	end, err := p.engine.Begin()
	if err != nil {
		return nil
	}
	defer end()
	s, release, err := p.Session(p.engine.Context(), name)
	if err == nil {
		defer release()
		err = remove(s)
	}
	if err == nil || errkind.NotFound.Matches(err) || errors.Is(err, state.ErrOwned) || p.engine.Context().Err() != nil {
		return nil
	}
	p.env.Logger.Warn("can't remove a session whose time is up", "session", name, "error", err)
	return err
}

// timers has up to one timer for each name.
type timers struct {
	mu     sync.Mutex
	byName map[string]*time.Timer
}

// set replaces the timer of a name.
func (t *timers) set(name string, after time.Duration, do func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byName == nil {
		t.byName = map[string]*time.Timer{}
	}
	if old := t.byName[name]; old != nil {
		old.Stop()
	}
	var timer *time.Timer
	timer = time.AfterFunc(after, func() {
		t.mu.Lock()
		if t.byName[name] == timer {
			delete(t.byName, name)
		}
		t.mu.Unlock()
		do()
	})
	t.byName[name] = timer
}

// restart does nothing if the name has no timer.
func (t *timers) restart(name string, after time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if timer := t.byName[name]; timer != nil {
		timer.Reset(after)
	}
}

func (t *timers) has(name string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byName[name] != nil
}

func (t *timers) cancel(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if timer := t.byName[name]; timer != nil {
		timer.Stop()
		delete(t.byName, name)
	}
}

func (t *timers) stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, timer := range t.byName {
		timer.Stop()
	}
}
