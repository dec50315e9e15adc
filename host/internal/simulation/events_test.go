//go:build linux

package simulation

import (
	"context"
	"errors"
	"iter"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/engine"
)

// watch starts to watch the host's events, and returns a function that waits for the next one.
func (w *world) watch() (next func() (host.SessionEvent, error)) {
	ctx, cancel := context.WithTimeout(w.t.Context(), time.Hour)
	w.t.Cleanup(cancel)
	all, err := w.client.Events(ctx)
	must(w.t, err)
	pull, stop := iter.Pull2(all)
	w.t.Cleanup(stop)
	return func() (host.SessionEvent, error) {
		event, err, _ := pull()
		return event, err
	}
}

func wantKinds(t *testing.T, next func() (host.SessionEvent, error), kinds ...host.SessionEventKind) {
	t.Helper()
	for _, kind := range kinds {
		event, err := next()
		must(t, err)
		wantEqual(t, "the next event", event.Kind, kind)
	}
}

func TestEventsFollowASession(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		ctx, s := t.Context(), w.createAwake("box", host.Spec{})
		w.restartHost()
		must(t, errors.Join(s.Pause(ctx), s.Wake(ctx)))
		w.runningVMs()[0].kill()
		time.Sleep(settle)
		must(t, errors.Join(s.Wake(ctx), s.Sleep(ctx), w.client.Remove(ctx, "box")))
		w.wantEvents(
			"box woke: it was used",
			"box adopted: an earlier host left it running",
			"box paused: it was asked to",
			"box restored: it was used",
			"box crashed: the VM died",
			"box woke: it was used, after a crash: the VM died",
			"box slept: it was asked to",
			"box removed: it was asked to",
		)
	})
}

func TestEventsStartAtTheCallAndHaveEveryField(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		w.createAwake("earlier", host.Spec{})
		s, next := w.create("box", host.Spec{}), w.watch()
		began := time.Now()
		must(t, s.Wake(t.Context()))
		event, err := next()
		must(t, err)
		wantEqual(t, "the event", event, host.SessionEvent{
			Session: "box", SessionID: w.info(s).ID, Kind: host.SessionWoke, Reason: "it was used", Time: time.Now().UTC(), Took: time.Since(began),
		})
	})
}

func TestEventsResumeAfterALostConnection(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		ctx, next := t.Context(), w.watch()
		s := w.createAwake("box", host.Spec{})
		wantKinds(t, next, host.SessionWoke)
		w.host().clients.cut()
		must(t, errors.Join(s.Pause(ctx), s.Wake(ctx), s.Sleep(ctx)))
		wantKinds(t, next, host.SessionPaused, host.SessionRestored, host.SessionSlept)
	})
}

func TestEventsContinueWithTheNextHostsFirst(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		next := w.watch()
		s := w.createAwake("box", host.Spec{})
		wantKinds(t, next, host.SessionWoke)
		w.restartHost()
		must(t, s.Sleep(t.Context()))
		wantKinds(t, next, host.SessionAdopted, host.SessionSlept)
	})
}

func TestEventsEndForAReaderThatFallsBehind(t *testing.T) {
	scenario(t, memoryFor(1), func(t *testing.T, w *world) {
		s, next := w.create("huge", host.Spec{Memory: 2 * smallVM}), w.watch()
		for range 4096 + 1 {
			wantError(t, s.Wake(t.Context()), host.ErrNoCapacity)
		}
		wantError(t, errorOf(next()), host.ErrExhausted, "missed 1 events")
	})
}

func TestUsageCountsOnlyTheTimeAwake(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s := w.createAwake("box", host.Spec{})
		time.Sleep(90 * time.Second)
		w.restartHost()
		time.Sleep(30 * time.Second)
		must(t, s.Pause(t.Context()))
		paused := w.info(s).Usage
		wantEqual(t, "the time awake", paused.Awake.Truncate(time.Second), 2*time.Minute)
		time.Sleep(time.Hour)
		wantEqual(t, "the usage after an hour's pause", w.info(s).Usage, paused)
	})
}
