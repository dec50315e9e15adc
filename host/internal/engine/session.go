//go:build linux

package engine

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/rootfs/imagefile"
)

// A session is the live side of a stored one: its guest, if it has one, and who is using that.
type session struct {
	engine   *Engine
	name     string
	dir      state.Dir
	turn     chan struct{} // held while the VM starts or stops, or the stored session changes
	auditing sync.Mutex
	meter    meter
	queued   atomic.Bool               // it waits to be admitted
	reserved atomic.Int64              // memory for the VM that it is starting
	evicted  atomic.Pointer[time.Time] // when it was asked to give way, until it has answered
	image    imagefile.Config          // its image's settings; under the turn
	exports  []runningExport           // under the turn

	mu       sync.Mutex
	guest    *guest
	waking   *waking
	kept     *kept
	lastEnd  error // why the last guest ended
	removed  bool
	users    int
	lastUsed time.Time
	idle     *time.Timer
	timeout  time.Duration // the idle timeout
	maxAwake time.Duration
	last     state.Session // what its guest was last made ready or updated with
}

// A waking is a boot, a restore or an adoption, which all who need it share.
type waking struct {
	adoption bool
	cancel   context.CancelCauseFunc
	waiters  int                     // under the session's lock
	abandon  context.CancelCauseFunc // takes it out of the queue, but lets a boot go on
	done     chan struct{}
	err      error
}

func newSession(e *Engine, name string) (_ *session, err error) {
	s := &session{engine: e, name: name, dir: e.store.Sessions.Dir(name), turn: make(chan struct{}, 1)}
	if s.meter.usage, err = s.dir.Usage(); vmm.IsShortage(err) {
		return nil, err
	}
	s.meter.unread = err != nil
	if s.dir.HasMemory() {
		memory, err := s.dir.Memory()
		if vmm.IsShortage(err) {
			return nil, err
		}
		s.keep(cmp.Or(memory.Boot.ID, "unknown"))
	}
	return s, nil
}

// storedOrLast is for a guest that is up already, and must not be treated otherwise because one read failed.
func (s *session) storedOrLast() state.Session {
	if stored, err := s.dir.Load(); err == nil {
		return stored
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.last
}

// inTurn calls do when nothing else is starting, stopping or changing the session.
func (s *session) inTurn(ctx context.Context, do func() error) error {
	if err := s.engine.enter(); err != nil {
		return err
	}
	defer s.engine.work.Done()
	if err := s.takeTurn(ctx); err != nil {
		return err
	}
	defer func() { <-s.turn }()
	s.mu.Lock()
	removed := s.removed
	s.mu.Unlock()
	if removed {
		return errNoSession
	}
	return do()
}

// takeTurn takes it from a wake that is only waiting in the queue, which then starts afresh.
func (s *session) takeTurn(ctx context.Context) error {
	for {
		select {
		case s.turn <- struct{}{}:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(10 * queuePace):
		}
		s.mu.Lock()
		if s.waking != nil && s.queued.Load() {
			s.waking.abandon(errAbandoned)
		}
		s.mu.Unlock()
	}
}

// finishInTurn is inTurn for work that, once begun, goes on even if ctx ends.
func (s *session) finishInTurn(ctx context.Context, do func() error) error {
	return finish(ctx, func() error { return s.inTurn(ctx, do) })
}

// finish waits for do until ctx ends, and then leaves it to go on.
func finish(ctx context.Context, do func() error) error {
	done := make(chan error, 1)
	go func() { done <- do() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// A demand is what a use needs of a guest.
type demand struct {
	boot    string // if set, only this boot will do
	patient bool   // it waits for a paused session, rather than resume it
	fresh   bool   // it is part of nothing that is under way
}

// use returns the session's guest, woken if the demand allows, and keeps it awake until release is called.
func (s *session) use(ctx context.Context, d demand) (_ *guest, release func(), _ error) {
	s.mu.Lock()
	refused := d.fresh && s.engine.draining.Load()
	if !refused {
		s.users++
	}
	s.mu.Unlock()
	if refused {
		return nil, nil, errDraining
	}
	release = sync.OnceFunc(func() { s.touch(-1) })
	for {
		g, w, err := s.guestOrWaking(d)
		if g != nil {
			return g, release, nil
		}
		if err == nil {
			err = s.await(ctx, w)
		}
		if err != nil {
			release()
			return nil, nil, err
		}
	}
}

// await returns nil when it is time to look for a guest again.
func (s *session) await(ctx context.Context, w *waking) error {
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if w.waiters--; w.waiters == 0 && w.abandon != nil {
			w.abandon(errAbandoned)
		}
	}()
	// A caller that is still in the queue is told so while it can yet hear.
	var lastChance <-chan time.Time
	if deadline, ok := ctx.Deadline(); ok {
		left := time.Until(deadline)
		lastChance = time.After(left - min(left/4, time.Second))
	}
	for {
		select {
		case <-lastChance:
			if s.queued.Load() {
				return errNoRoom
			}
		case <-w.done:
			if errors.Is(w.err, errAbandoned) {
				return nil
			}
			return w.err
		case <-s.engine.life.Done():
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// guestOrWaking returns a guest that can be used, or else what to await.
func (s *session) guestOrWaking(d demand) (*guest, *waking, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	g, w := s.guest, s.waking
	canWake := d.boot == "" || s.kept != nil && d.boot == s.kept.boot
	switch {
	case s.engine.life.Err() != nil:
		return nil, nil, errClosed
	case g != nil && g.ready && (d.boot == "" || d.boot == g.Boot.ID):
		return g, nil, nil
	case canWake && d.patient && s.kept != nil:
		return nil, &waking{done: s.kept.over}, nil
	case w != nil && (canWake || w.adoption):
		w.waiters++
		return nil, w, nil
	case canWake:
		w = s.startWaking(false, s.wake)
		w.waiters++
		return nil, w, nil
	case g != nil && g.ending != nil:
		return nil, nil, errkind.Interrupted.Errorf("%v", g.ending)
	default:
		return nil, nil, errkind.Interrupted.Errorf("%v", cmp.Or(s.lastEnd, errVMDied))
	}
}

// readyGuest is for whoever has the turn. It returns a guest that can be used, or else nil once there is none.
func (s *session) readyGuest() *guest {
	s.mu.Lock()
	g := s.guest
	ready := g != nil && g.ready
	s.mu.Unlock()
	if ready || g == nil {
		return g
	}
	<-g.gone
	return nil
}

// The reasons for which a guest ends.
var (
	errVMDied  = errors.New("the VM died")
	errRemoved = errkind.NotFound.Errorf("the session was removed")
)

// startWaking runs wake in its turn, and gives it a second context that ends if all who wait give up.
// The caller holds s.mu.
func (s *session) startWaking(adoption bool, wake func(ctx, wanted context.Context) error) *waking {
	ctx, cancel := context.WithCancelCause(s.engine.life)
	wanted, abandon := context.WithCancelCause(ctx)
	w := &waking{adoption: adoption, cancel: cancel, abandon: abandon, done: make(chan struct{})}
	s.waking = w
	go func() {
		defer close(w.done)
		defer cancel(nil)
		w.err = s.inTurn(ctx, func() error { return wake(ctx, wanted) })
		s.mu.Lock()
		defer s.mu.Unlock()
		s.waking = nil
	}()
	return w
}

// end marks the guest, if there is one, as no longer for use.
func (s *session) end(why error) *guest {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.guest != nil {
		s.guest.end(why)
	}
	return s.guest
}

// end needs the session's lock.
func (g *guest) end(why error) { g.ready, g.ending = false, cmp.Or(g.ending, why) }

// remove kills the VM and deletes the session. Once it has begun it goes on even if ctx ends,
// so that no session is left with its VM killed for nothing.
func (s *session) remove(ctx context.Context) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return finish(ctx, s.killAndDelete)
}

func (s *session) killAndDelete() error {
	// Whatever has the turn may be waiting for a guest that will never answer.
	s.mu.Lock()
	if s.waking != nil && !s.waking.adoption {
		s.waking.cancel(errRemoved)
	}
	if g := s.guest; g != nil {
		g.end(errRemoved)
		g.Kill()
	}
	s.mu.Unlock()
	return s.inTurn(s.engine.life, func() error {
		defer s.engine.sweepImages()
		if g := s.end(errRemoved); g != nil {
			g.Kill()
			<-g.gone
		}
		if err := s.checkNoVM(); err != nil {
			return err
		}
		defer s.engine.lendSpare()()
		if err := s.engine.store.Sessions.Remove(s.name); err != nil {
			return err
		}
		s.mu.Lock()
		s.removed, s.lastEnd = true, errRemoved
		s.keep("")
		s.mu.Unlock()
		s.emit(eventRemoved, asked, 0)
		s.engine.mu.Lock()
		defer s.engine.mu.Unlock()
		delete(s.engine.sessions, s.name)
		return nil
	})
}
