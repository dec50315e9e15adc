//go:build linux

package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/waxvm/waxvm/host/internal/state"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const (
	// flushLimit is how long a guest has, after its grace period, to flush its disk and exit.
	flushLimit = 30 * time.Second
	// minIdle leaves a client the time to use a session that it has just woken.
	minIdle = 100 * time.Millisecond
)

// markReady opens a guest for use, and starts its idle clock.
func (s *session) markReady(g *guest, stored state.Session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	g.woke, g.ready, s.lastUsed = true, g.ending == nil, time.Now()
	s.timeout, s.maxAwake, s.last = stored.IdleTimeout, stored.MaxAwake, stored
	s.keep("")
	s.scheduleReclaim()
}

// touch notes a use, and a change in the number of uses that are under way.
func (s *session) touch(users int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.users += users
	s.lastUsed = time.Now()
	s.scheduleReclaim()
}

// idling reports whether the session is unused, and may be reclaimed. The caller holds s.mu.
func (s *session) idling() bool {
	return s.guest != nil && s.guest.ready && s.users == 0 && s.timeout >= 0
}

// idleLeft returns how much longer the session must go unused to reach its timeout, or atMost.
// The caller holds s.mu.
func (s *session) idleLeft(atMost time.Duration) time.Duration {
	return min(max(s.timeout, minIdle), atMost) - time.Since(s.lastUsed)
}

// scheduleReclaim needs s.mu.
func (s *session) scheduleReclaim() {
	const whole = math.MaxInt64
	switch {
	case s.idling() && s.idle == nil:
		s.idle = time.AfterFunc(s.idleLeft(whole), func() { s.restIfIdle(whole, "it was idle") })
	case s.idling():
		s.idle.Reset(s.idleLeft(whole))
	case s.idle != nil:
		s.idle.Stop()
	}
}

// restIfIdle pauses the session or puts it to sleep, if neither the host nor the guest has seen a use
// for its timeout, or for atMost.
func (s *session) restIfIdle(atMost time.Duration, reason string) {
	_ = s.inTurn(s.engine.life, func() error {
		g := s.readyGuest()
		if g == nil {
			return nil
		}
		ctx, cancel := within(s.engine.life, s.engine.config.BootTimeout, nil)
		defer cancel()
		activity, err := g.machine.Activity(ctx, &pb.ActivityRequest{})
		stored := s.storedOrLast()

		s.mu.Lock()
		// A guest that lost the connection may be busy. One that doesn't answer at all is not.
		if used := time.Now().Add(-max(activity.GetIdle().AsDuration(), 0)); used.After(s.lastUsed) && (err == nil || ctx.Err() == nil) {
			s.lastUsed = used
		}
		due := s.idling() && s.idleLeft(atMost) <= 0 && s.engine.life.Err() == nil
		if due && stored.PauseWhenIdle {
			s.withdraw(g)
		} else if due {
			g.end(sleeping(reason))
		}
		s.scheduleReclaim()
		s.mu.Unlock()

		if due && stored.PauseWhenIdle {
			if err := s.pauseGuest(g, reason); err != nil {
				s.warn(fmt.Errorf("can't pause an idle session: %w", err))
			}
		}
		if due {
			s.warn(s.stop(sleeping(reason)))
		}
		return nil
	})
}

// warn logs an error that no caller is told of, unless it is nil.
func (s *session) warn(err error) {
	if err != nil {
		s.engine.config.Logger.Warn(err.Error(), "session", s.name)
	}
}

// sleep stops the session's VM in order. A paused one runs again for that, if it can and there is room.
func (s *session) sleep() error {
	if stored, err := s.dir.Load(); err == nil && s.dir.HasMemory() && cmp.Or(s.engine.checkRoom(0), s.readImage(stored)) == nil {
		saved, _ := s.dir.Memory()
		ctx, cancel := context.WithTimeout(s.engine.life, 3*evictionPatience)
		defer cancel()
		if started, err := s.admit(ctx, saved.Boot.Memory); err == nil {
			_, _ = s.resume(s.engine.life, stored) // if not, the disk was flushed when it paused
			started()
		}
	}
	if err := s.stop(sleeping(asked)); err != nil {
		return err
	}
	if err := cmp.Or(context.Cause(s.engine.life), s.checkNoVM()); err != nil || !s.dir.HasMemory() {
		return err
	}
	s.emit(eventSlept, asked, 0)
	return s.dropMemory(sleeping(asked))
}

// stop asks the guest, if there is one, to shut down, and kills it if it has not by the deadline.
func (s *session) stop(why error) error {
	g := s.end(why)
	if g == nil {
		return nil
	}
	s.mu.Lock()
	s.keep("") // in case it was about to pause
	s.mu.Unlock()
	defer s.engine.lendSpare()()
	grace := max(s.engine.config.SleepGrace, 0)
	limit := grace + flushLimit
	if g.hasInit.Load() {
		limit += initGrace
	}
	overdue := fmt.Errorf("the guest did not shut down within %v and was killed, so it may have lost what it had not synced", limit)
	ctx, cancel := context.WithTimeoutCause(s.engine.life, limit, overdue)
	defer cancel()
	for {
		var again <-chan time.Time
		if _, err := g.machine.Shutdown(ctx, &pb.ShutdownRequest{Grace: durationpb.New(grace)}); err != nil {
			again = time.After(100 * time.Millisecond)
		}
		select {
		case <-again:
			continue
		case <-g.gone:
		case <-ctx.Done():
		}
		failure := context.Cause(ctx)
		if errors.Is(failure, overdue) {
			g.Kill()
		}
		if <-g.gone; s.engine.life.Err() == nil { // or else it may be running still
			s.warn(s.dir.TrimDisk())
			s.freeSwappedImages(g.Boot)
		}
		return failure
	}
}
