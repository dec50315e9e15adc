//go:build linux

package engine

import (
	"context"
	"errors"
	"log/slog"
	"time"
)

// An Event is host.SessionEvent, which documents it.
type Event struct {
	Session, Kind, Reason string
	Time                  time.Time
	Took                  time.Duration
}

// The kinds of Event.
const (
	eventWoke         = "woke"
	eventRestored     = "restored"
	eventRestoredCold = "restored_cold"
	eventWakeFailed   = "wake_failed"
	eventAdopted      = "adopted"
	eventSlept        = "slept"
	eventPaused       = "paused"
	eventCrashed      = "crashed"
	eventRemoved      = "removed"
)

// maxEvents is how many can wait for a slow hook.
const maxEvents = 4096

// deliverEvents calls the hook, apart from all else so that it may use the host. It ends with Close.
func (e *Engine) deliverEvents() {
	for event := range e.events {
		if e.config.OnEvent != nil {
			e.config.OnEvent(event)
		}
	}
}

// emit is for work that Close waits for.
func (s *session) emit(kind, reason string, took time.Duration) {
	level, logger := slog.LevelDebug, s.engine.config.Logger
	if kind == eventRestoredCold || kind == eventCrashed {
		level = slog.LevelWarn // there may be no caller to tell
	}
	logger.Log(context.Background(), level, kind, "session", s.name, "reason", reason)
	select {
	case s.engine.events <- Event{s.name, kind, reason, time.Now(), took}:
	default:
		logger.Warn("the event hook is behind, so an event is dropped", "session", s.name, "event", kind)
	}
}

// emitEnd tells why a guest that had woken has gone.
func (s *session) emitEnd(why error) {
	if rest, ok := errors.AsType[resting](why); ok {
		s.emit(rest.event, rest.reason, 0)
	} else if isCrash(why) {
		s.emit(eventCrashed, why.Error(), 0)
	}
}

// isCrash reports whether a guest that ended for this reason did so unasked.
func isCrash(why error) bool {
	_, rested := errors.AsType[resting](why)
	return !rested && !errors.Is(why, errRemoved)
}

// A resting is the end of a guest that the host has brought about in order.
type resting struct{ event, reason string }

const asked = "it was asked to"

func sleeping(reason string) error { return resting{eventSlept, reason} }

func (r resting) Error() string {
	if r.event == eventPaused {
		return "the session was paused, since " + r.reason
	}
	return "the session is going to sleep, since " + r.reason
}
