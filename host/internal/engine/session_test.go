//go:build linux

package engine

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host/internal/state"
)

func TestRemovalGoesOnAfterItsCallerHasGivenUp(t *testing.T) {
	store, err := state.Open(t.TempDir(), "amd64", false)
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	e := &Engine{store: store, life: t.Context(), sessions: map[string]*session{}, events: make(chan Event, 1), config: Config{Logger: slog.Default()}}
	err = os.Mkdir(string(store.Sessions.Dir("busy")), 0o700)
	s, failure := e.session("busy")
	if err = errors.Join(err, failure); err != nil {
		t.Fatal(err)
	}
	s.turn <- struct{}{} // as a long copy would hold it
	ctx, giveUp := context.WithCancel(t.Context())
	s.waking = &waking{cancel: func(error) { giveUp() }} // which the removal calls as it kills the VM
	if err := s.remove(ctx); !errors.Is(err, context.Canceled) {
		t.Fatalf("the removal gave %v", err)
	}
	<-s.turn
	select {
	case event := <-e.events:
		if e.work.Wait(); event.Kind != eventRemoved || s.dir.Exists() {
			t.Errorf("the session is still there, after %+v", event)
		}
	case <-time.After(time.Minute):
		t.Error("the session's VM was killed, and the session is still there")
	}
}
