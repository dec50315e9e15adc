//go:build linux

package engine

import (
	"sync"

	"github.com/waxvm/waxvm/host/internal/session"
)

// A registry has the one Session for each name that is in use. It forgets a session once nothing retains it,
// so a sleeping session costs no memory. All that is lost then is the reason for which its last boot ended.
//
// A session is retained by each request, by its lifecycle lock, and by its VM until a minute after that has gone.
// It is retained for good if its usage totals are not on disk, which is always so on a throwaway host.
type registry struct {
	env *session.Env

	mu      sync.Mutex // a session may call its entry while it holds its own mutex, so never lock a session under this one
	entries map[string]*entry
}

type entry struct {
	registry *registry
	name     string
	session  *session.Session
	retained int // guarded by registry.mu
}

func newRegistry(env *session.Env) *registry {
	return &registry{env: env, entries: map[string]*entry{}}
}

// open returns the session that has a name, and retains it until release is called.
func (r *registry) open(name string) (_ *session.Session, release func(), err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.entries[name]
	if e == nil {
		e = &entry{registry: r, name: name}
		if e.session, err = session.Open(r.env, name, e); err != nil {
			return nil, nil, err
		}
		r.entries[name] = e
	}
	e.retained++
	return e.session, e.release, nil
}

// sessions returns all the sessions that are in use now.
func (r *registry) sessions() (all []*session.Session) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.entries {
		all = append(all, e.session)
	}
	return all
}

// Retain implements [session.Entry].
func (e *entry) Retain() (release func()) {
	e.registry.mu.Lock()
	defer e.registry.mu.Unlock()
	e.retained++
	return e.release
}

func (e *entry) release() {
	e.registry.mu.Lock()
	defer e.registry.mu.Unlock()
	e.retained--
	if e.retained == 0 {
		e.forget()
	}
}

// Delete implements [session.Entry].
func (e *entry) Delete() {
	e.registry.mu.Lock()
	defer e.registry.mu.Unlock()
	e.forget()
}

func (e *entry) forget() {
	if e.registry.entries[e.name] == e { // after a removal, a new session may have the name
		delete(e.registry.entries, e.name)
	}
}
