package e2b

import (
	"bytes"
	"fmt"
	"sync"
	"time"

	"github.com/waxvm/waxvm/host/internal/printable"
)

// The limits of a build's log, in bytes and in entries.
const (
	maxLogLine  = 2 << 10
	maxLogBytes = 1 << 20
	maxLogPage  = 100
)

type logEntry struct {
	Timestamp time.Time `json:"timestamp"`
	Level     string    `json:"level"`
	Message   string    `json:"message"`
}

// A buildLog keeps the first lines of a build's output.
type buildLog struct {
	mu      sync.Mutex
	entries []logEntry
	size    int
}

func (l *buildLog) printf(format string, args ...any) {
	const entrySize = 64 // without its message
	entry := logEntry{time.Now().UTC(), "info", fmt.Sprintf(format, args...)}
	entry.Message = printable.Line(entry.Message[:min(len(entry.Message), maxLogLine)])
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.size > maxLogBytes {
		return
	}
	if l.size += entrySize + len(entry.Message); l.size > maxLogBytes {
		entry.Level, entry.Message = "warn", "The log has reached its limit of 1 MiB, so the rest is left out"
	}
	l.entries = append(l.entries, entry)
}

// from returns a page of entries. It is never nil.
func (l *buildLog) from(offset int) []logEntry {
	l.mu.Lock()
	defer l.mu.Unlock()
	rest := l.entries[min(offset, len(l.entries)):]
	return append([]logEntry{}, rest[:min(len(rest), maxLogPage)]...)
}

// A lineWriter calls a function with each line that is written to it, or with the start of a line that is over its limit.
type lineWriter struct {
	limit      int
	print      func(line string)
	unfinished []byte
}

func (w *lineWriter) Write(p []byte) (int, error) {
	for line := range bytes.Lines(p) {
		text, isWhole := bytes.CutSuffix(line, []byte("\n"))
		w.unfinished = append(w.unfinished, text[:min(len(text), w.limit-len(w.unfinished))]...)
		if isWhole {
			w.flush()
		}
	}
	return len(p), nil
}

// flush ends the current line, unless it is empty.
func (w *lineWriter) flush() {
	if len(w.unfinished) > 0 {
		w.print(string(w.unfinished))
	}
	w.unfinished = w.unfinished[:0]
}
