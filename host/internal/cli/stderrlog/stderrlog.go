// Package stderrlog prints waxvm's own messages and progress bars. They share stderr with the output of
// the guest's command, so each message starts with "waxvm:".
package stderrlog

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"

	"github.com/vbauerster/mpb/v8"

	"github.com/waxvm/waxvm/host/internal/printable"
)

// A Logger prints messages, and escapes whatever in them a terminal would act on. It is safe for concurrent use.
type Logger struct {
	Out   io.Writer
	Quiet bool // hides warnings and progress

	mu       sync.Mutex
	renderer *mpb.Progress // set while a progress bar is shown; it prints messages above the bar
}

// Print prints a message, even if the logger is quiet.
func (l *Logger) Print(text string) {
	text = strings.ReplaceAll(strings.TrimSpace(text), "\t", "  ")
	l.mu.Lock()
	defer l.mu.Unlock()
	w := l.Out
	if l.renderer != nil {
		w = l.renderer
	}
	fmt.Fprintf(w, "waxvm: %s\n", printable.Lines(text))
}

// Warnf prints a message, unless the logger is quiet.
func (l *Logger) Warnf(format string, args ...any) {
	if !l.Quiet {
		l.Print(fmt.Sprintf(format, args...))
	}
}

// Slog returns a logger for the library, which prints its warnings and errors through l.
func (l *Logger) Slog() *slog.Logger { return slog.New(handler{logger: l}) }

type handler struct {
	logger *Logger
	attrs  string // the formatted attributes, each with a space before it
	group  string // the prefix of further keys; empty, or ends with a dot
}

func (h handler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelError || level >= slog.LevelWarn && !h.logger.Quiet
}

func (h handler) Handle(_ context.Context, record slog.Record) error {
	for attr := range record.Attrs {
		h = h.with(attr)
	}
	h.logger.Print(record.Message + h.attrs)
	return nil
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	for _, attr := range attrs {
		h = h.with(attr)
	}
	return h
}

func (h handler) WithGroup(name string) slog.Handler {
	h.group += name + "."
	return h
}

func (h handler) with(attr slog.Attr) handler {
	h.attrs += fmt.Sprintf(" %s%s=%q", h.group, attr.Key, attr.Value.Resolve())
	return h
}
