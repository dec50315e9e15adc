package cli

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

// A voice speaks waxvm's own words, which share stderr with the command's.
type voice struct {
	w     io.Writer
	quiet bool

	mu     sync.Mutex
	screen *mpb.Progress // while a meter is shown, above which words then go
}

// say is heard even when quiet.
func (v *voice) say(text string) {
	text = strings.ReplaceAll(strings.TrimSpace(text), "\t", "  ")
	v.mu.Lock()
	defer v.mu.Unlock()
	w := v.w
	if v.screen != nil {
		w = v.screen
	}
	fmt.Fprintf(w, "waxvm: %s\n", printable.Lines(text))
}

// warn is not.
func (v *voice) warn(text string) { v.logger().Warn(text) }

// logger has the library's warnings and errors said in this voice.
func (v *voice) logger() *slog.Logger { return slog.New(logHandler{voice: v}) }

type logHandler struct {
	voice *voice
	attrs string // each with a space before it
	group string // with a dot after it
}

func (h logHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelError || level >= slog.LevelWarn && !h.voice.quiet
}

func (h logHandler) Handle(_ context.Context, record slog.Record) error {
	for attr := range record.Attrs {
		h = h.with(attr)
	}
	h.voice.say(record.Message + h.attrs)
	return nil
}

func (h logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	for _, attr := range attrs {
		h = h.with(attr)
	}
	return h
}

func (h logHandler) WithGroup(name string) slog.Handler {
	h.group += name + "."
	return h
}

func (h logHandler) with(attr slog.Attr) logHandler {
	h.attrs += fmt.Sprintf(" %s%s=%q", h.group, attr.Key, attr.Value.Resolve())
	return h
}
