package host

import (
	"context"
	"iter"
	"time"

	"github.com/waxvm/waxvm/host/internal/eventstream"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A SessionEvent is a change in a session's lifecycle, from [Host.Events] or [Config.OnEvent].
type SessionEvent struct {
	Session   string
	Kind      SessionEventKind
	Reason    string // for people; it may quote the guest's console, escaped
	Time      time.Time
	Took      time.Duration // how long an attempt to wake took, including its time in the queue
	SessionID string        // as in [Info.ID]
	Project   string        // set only for [Config.OnEvent]
}

// SessionEventKind says what happened. Later releases may add kinds.
type SessionEventKind string

// The kinds of SessionEvent.
const (
	SessionWoke         SessionEventKind = "woke"          // the session has booted
	SessionRestored     SessionEventKind = "restored"      // it continues from its saved memory
	SessionRestoredCold SessionEventKind = "restored_cold" // it has booted, because its saved memory was unusable
	SessionWakeFailed   SessionEventKind = "wake_failed"
	SessionAdopted      SessionEventKind = "adopted" // this host has taken over its VM
	SessionSlept        SessionEventKind = "slept"
	SessionPaused       SessionEventKind = "paused"
	SessionCrashed      SessionEventKind = "crashed" // its VM has ended unasked, or was killed for not answering
	SessionRemoved      SessionEventKind = "removed"
)

// Events returns the events of the project's sessions, in order, from the moment at which it is called until ctx ends.
// An error ends the sequence. If the caller falls more than 4096 events behind, that error is [ErrExhausted].
//
// A lost connection loses no event. If the daemon restarts, the sequence continues with the new daemon's first
// event, and misses any that the old daemon had not yet sent.
func (h *Host) Events(ctx context.Context) (iter.Seq2[SessionEvent, error], error) {
	watcher, err := eventstream.Start(ctx, h.sessions)
	if err != nil {
		return nil, fail("watch events", "", err)
	}
	return func(yield func(SessionEvent, error) bool) {
		err := watcher.Each(ctx, func(e *pb.Event) bool {
			return yield(SessionEvent{
				Session: e.GetSession(), SessionID: e.GetSessionId(), Kind: SessionEventKind(e.GetKind()),
				Reason: e.GetReason(), Time: e.GetTime().AsTime(), Took: e.GetTook().AsDuration(),
			}, nil)
		})
		if err != nil {
			yield(SessionEvent{}, fail("watch events", "", err))
		}
	}, nil
}
