package events

import (
	"errors"
	"io"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/waxvm/waxvm/proto/errkind"
)

// logOf returns a Log whose events have their numbers as their reasons.
func logOf(count int) *Log {
	log := NewLog()
	for i := range count {
		log.Append(Event{Reason: strconv.Itoa(i)})
	}
	return log
}

func wantNext(t *testing.T, log *Log, cursor *Cursor, reason string) {
	t.Helper()
	if event, err := log.Read(t.Context(), cursor); err != nil || event.Reason != reason {
		t.Errorf("read %q (%v), want %q", event.Reason, err, reason)
	}
}

func TestReaderAtTheEndWaitsForTheNextEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := logOf(2)
		cursor := log.End()
		time.AfterFunc(time.Minute, func() { log.Append(Event{Reason: "late"}) })
		wantNext(t, log, &cursor, "late")
	})
}

func TestCursorOfAnotherLogReadsFromTheStart(t *testing.T) {
	cursor := logOf(1).End()
	wantNext(t, logOf(2), &cursor, "0")
}

func TestSlowReaderIsToldAndSkipsToTheOldestEvent(t *testing.T) {
	wantNext(t, logOf(capacity), new(Cursor), "0")

	log, cursor := logOf(capacity+3), new(Cursor)
	if _, err := log.Read(t.Context(), cursor); !errkind.Exhausted.Matches(err) {
		t.Errorf("got %v, want Exhausted", err)
	}
	wantNext(t, log, cursor, "3")
}

func TestClosedLogStillGivesItsEvents(t *testing.T) {
	log, cursor := logOf(2), new(Cursor)
	log.Close()
	wantNext(t, log, cursor, "0")
	wantNext(t, log, cursor, "1")
	if _, err := log.Read(t.Context(), cursor); !errors.Is(err, io.EOF) {
		t.Errorf("got %v, want io.EOF", err)
	}
}
