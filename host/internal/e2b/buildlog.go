package e2b

import (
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
