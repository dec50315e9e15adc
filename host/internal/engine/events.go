//go:build linux

package engine

import (
	"context"
	"errors"
	"io"
	"log/slog"

	"github.com/waxvm/waxvm/host/internal/events"
	"github.com/waxvm/waxvm/proto/protocol"
)

// Events returns the log of the project's lifecycle events. It numbers them by itself, so it shows nothing of other projects.
func (p *Project) Events() *events.Log { return p.events }

func (p *Project) emit(event events.Event) {
	p.events.Append(event)
	p.engine.events.Append(event)
}

// report passes each event to a function, until the engine has closed. The function may be slow, and may use the host.
func (e *Engine) report(to func(events.Event)) {
	var cursor events.Cursor
	for {
		event, err := e.events.Read(context.Background(), &cursor)
		switch {
		case errors.Is(err, io.EOF):
			return
		case err != nil:
			e.Logger().Warn("the event hook is behind", "error", err)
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
	e.loggerOf(event.Project).Log(context.Background(), level, string(event.Kind), "session", event.Session, "reason", event.Reason)
}

func (e *Engine) loggerOf(project string) *slog.Logger {
	if project == protocol.DefaultProject {
		return e.Logger()
	}
	return e.Logger().With("project", project)
}
