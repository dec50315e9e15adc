//go:build linux

package engine

import (
	"context"
	"sync"

	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/session"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
)

// A registry has the one Session for each name that is in use. It forgets a session once nothing retains it,
// so a sleeping session costs no memory. All that is lost then is the reason for which its last boot ended.
//
// A session is retained by each request, by its lifecycle lock, and by its VM, on a single host until a minute after that has gone.
// It is retained for good if its usage totals are not on disk, which is always so on a throwaway host.
//
// In a fleet, the node owns a session for exactly as long as the session is in its registry.
type registry struct {
	env     *session.Env
	owned   *cond.Counter  // counts the sessions in all of the host's registries
	opening cond.KeyedLock // by name

	mu      sync.Mutex // a session may call its entry while it holds its own mutex, so never lock a session under this one
	entries map[string]*entry
}

type entry struct {
	registry *registry
	name     string
	session  *session.Session
	disown   func()
	retained int // guarded by registry.mu
}

func newRegistry(env *session.Env, owned *cond.Counter) *registry {
	return &registry{env: env, owned: owned, entries: map[string]*entry{}}
}

// find is open for a session that is in the registry already. For any other, it returns nil.
func (r *registry) find(name string) (_ *session.Session, release func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.entries[name]
	if e == nil {
		return nil, nil
	}
	e.retained++
	return e.session, e.release
}

// open returns the session that has a name, and retains it until release is called.
func (r *registry) open(ctx context.Context, name string) (_ *session.Session, release func(), _ error) {
	if s, release := r.find(name); s != nil {
		return s, release, nil
	}
	unlock, err := r.opening.Lock(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	defer unlock()
	if s, release := r.find(name); s != nil {
		return s, release, nil
	}
	e := &entry{registry: r, name: name, retained: 1}
	if e.disown, err = r.own(ctx, name); err != nil {
		return nil, nil, err
	}
	if e.session, err = session.Open(r.env, name, e); err != nil {
		e.disown()
		return nil, nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.entries[name] = e
	r.owned.Add(+1)
	return e.session, e.release, nil
}

// own makes this node the owner of a session. It works on a full volume too, where the session must still be removable.
func (r *registry) own(ctx context.Context, name string) (disown func(), _ error) {
	dir := r.env.Store.Sessions.Dir(name)
	disown, err := dir.Own(ctx)
	if state.IsFull(err) {
		defer r.env.DiskBudget.BorrowBallast()()
		disown, err = dir.Own(ctx)
	}
	if errkind.NotFound.Matches(err) {
		return nil, session.ErrNotFound
	}
	return disown, err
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
		e.disown()
		e.registry.owned.Add(-1)
	}
}
