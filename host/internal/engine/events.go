//go:build linux

package engine

import (
	"context"
	"errors"
	"io"
	"log/slog"

	"github.com/waxvm/waxvm/host/internal/events"
)

// Events returns the log of the sessions' lifecycle events.
func (e *Engine) Events() *events.Log { return e.env.Events }

// report passes each event to a function, until the engine has closed. The function may be slow, and may use the host.
func (e *Engine) report(to func(events.Event)) {
	var cursor events.Cursor
	for {
		event, err := e.env.Events.Read(context.Background(), &cursor)
		switch {
		case errors.Is(err, io.EOF):
			return
		case err != nil:
			e.env.Logger.Warn("the event hook is behind", "error", err)
		default:
			to(event)
		}
	}
}

func (e *Engine) logEvent(event events.Event) {
	level := slog.LevelDebug
	if event.Kind == events.RestoredCold || event.Kind == events.Crashed {
		level = slog.LevelWarn // there may be no caller to tell
	}
	e.env.Logger.Log(context.Background(), level, string(event.Kind), "session", event.Session, "reason", event.Reason)
}
