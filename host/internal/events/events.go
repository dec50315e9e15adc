// Package events keeps a host's recent lifecycle events, for any number of readers.
package events

import (
	"context"
	"crypto/rand"
	"io"
	"time"

	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/proto/errkind"
)

// An Event is a change in a session's lifecycle. host.SessionEvent documents the fields.
type Event struct {
	Project   string
	Session   string
	SessionID string
	Kind      Kind
	Reason    string
	Time      time.Time
	Took      time.Duration
}

// Kind says what happened to the session.
type Kind string

// The kinds of Event.
const (
	Woke         Kind = "woke"
	Restored     Kind = "restored"
	RestoredCold Kind = "restored_cold"
	WakeFailed   Kind = "wake_failed"
	Adopted      Kind = "adopted"
	Slept        Kind = "slept"
	Paused       Kind = "paused"
	Crashed      Kind = "crashed"
	Removed      Kind = "removed"
)

// capacity is the number of events that a Log keeps.
const capacity = 4096

// A Log numbers events from zero, and keeps the most recent ones. A slow reader never delays a writer.
type Log struct {
	id string

	mu     cond.Mutex
	kept   []Event
	first  uint64 // the number of kept[0]
	closed bool
}

// A Cursor is a reader's position. The zero Cursor is at the start of every Log.
type Cursor struct {
	Log  string // identifies the Log that numbered the events
	Next uint64 // the number of the next event to read
}

// NewLog returns an empty Log.
func NewLog() *Log { return &Log{id: rand.Text()} }

// Append adds an event. If the log is full, it drops the oldest.
func (l *Log) Append(event Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.kept) == capacity {
		l.kept = l.kept[1:]
		l.first++
	}
	l.kept = append(l.kept, event)
	l.mu.Broadcast()
}

// Close marks the end of the events. Readers still get those that the log has.
func (l *Log) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.mu.Broadcast()
}

// End returns the cursor of the next event to be appended.
func (l *Log) End() Cursor {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Cursor{l.id, l.end()}
}

func (l *Log) end() uint64 { return l.first + uint64(len(l.kept)) }

// Read waits for the event at a cursor, and advances the cursor. A cursor from another Log reads from the start.
//
// If the event has been dropped, Read moves the cursor to the oldest event that is kept, and the error's
// kind is Exhausted. After the last event of a closed Log, the error is io.EOF.
func (l *Log) Read(ctx context.Context, cursor *Cursor) (Event, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if cursor.Log != l.id {
		*cursor = Cursor{Log: l.id}
	}
	if err := l.mu.WaitUntil(ctx, func() bool { return cursor.Next < l.end() || l.closed }); err != nil {
		return Event{}, err
	}
	switch {
	case cursor.Next < l.first:
		missed := l.first - cursor.Next
		cursor.Next = l.first
		return Event{}, errkind.Exhausted.Errorf("missed %d events, because the host keeps only the last %d; read them faster", missed, capacity)
	case cursor.Next >= l.end():
		return Event{}, io.EOF
	}
	event := l.kept[cursor.Next-l.first]
	cursor.Next++
	return event, nil
}
