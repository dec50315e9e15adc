//go:build linux

package simulation

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/admission"
	"github.com/waxvm/waxvm/host/internal/engine"
	"github.com/waxvm/waxvm/host/internal/events"
)

func memoryFor(vms int64) engine.Config { return engine.Config{MaxMemory: vms * smallVM} }

func TestSessionThatCanNeverFitIsRefusedAtOnce(t *testing.T) {
	scenario(t, memoryFor(2), func(t *testing.T, w *world) {
		s := w.create("huge", host.Spec{Memory: 4 * smallVM})
		began := time.Now()
		wantError(t, s.Wake(t.Context()), host.ErrNoCapacity, "512M", "256M", "raise that limit")
		wantTook(t, "the refusal", began, 0)
		w.wantEvents("huge wake_failed: the session needs 512M")
	})
}

func TestLeastRecentlyUsedSessionIsEvicted(t *testing.T) {
	scenario(t, memoryFor(2), func(t *testing.T, w *world) {
		first := w.createAwake("first", host.Spec{})
		w.createAwake("second", host.Spec{})
		must(t, w.work(first, "file", time.Millisecond).Run())
		time.Sleep(time.Minute)
		w.takeEvents()
		w.createAwake("third", host.Spec{})
		w.wantEvents("second slept: another needed its memory", "third woke")
	})
}

func TestEvictionWaitsForTheMinimumIdleTime(t *testing.T) {
	scenario(t, memoryFor(1), func(t *testing.T, w *world) {
		next := w.create("next", host.Spec{})
		w.createAwake("idle", host.Spec{OnIdle: host.Paused})
		began := time.Now()
		must(t, next.Wake(t.Context()))
		wantTook(t, "the wake", began, admission.MinIdle)
		w.wantEvents("idle woke", "idle paused: another needed its memory", "next woke")
	})
}

func TestRunningCallPreventsEviction(t *testing.T) {
	for name, start := range map[string]func(*host.Cmd) error{"attached": (*host.Cmd).Start, "detached": (*host.Cmd).Detach} {
		t.Run(name, func(t *testing.T) {
			scenario(t, memoryFor(1), func(t *testing.T, w *world) {
				busy, next := w.create("busy", host.Spec{}), w.create("next", host.Spec{})
				must(t, start(withID(w.work(busy, "file", time.Minute))))
				began := time.Now()
				must(t, next.Wake(t.Context()))
				wantTook(t, "the wake", began, time.Minute+admission.MinIdle)
				w.wantFiles(busy, "file")
			})
		})
	}
}

func TestFullHostRefusesShortlyBeforeTheDeadline(t *testing.T) {
	scenario(t, memoryFor(1), func(t *testing.T, w *world) {
		w.createAwake("resident", host.Spec{IdleTimeout: -1})
		s := w.create("hurried", host.Spec{})
		for _, id := range []string{"", "id"} {
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			cmd := s.Command(ctx, "ls")
			cmd.ID = id
			began := time.Now()
			wantError(t, cmd.Run(), host.ErrNoCapacity, "full")
			wantTook(t, "the refusal", began, 9*time.Second)
			wantEqual(t, "the queue's length", w.load().Queued, 0)
		}
	})
}

func TestQueuedWakeBlocksNeitherASmallerOneNorAnUpdate(t *testing.T) {
	scenario(t, memoryFor(2), func(t *testing.T, w *world) {
		w.createAwake("resident", host.Spec{IdleTimeout: -1})
		large := w.create("large", host.Spec{Memory: 2 * smallVM})
		ctx, giveUp := context.WithCancel(t.Context())
		woke := inBackground(ctx, large.Wake)
		wantEqual(t, "the queue's length", w.load().Queued, 1)

		w.update(large, func(spec *host.Spec) { spec.Labels["still"] = "waiting" })
		w.createAwake("small", host.Spec{})
		wantEqual(t, "the load", w.load(), host.Load{Awake: 2, AwakeMemory: 2 * smallVM, Queued: 1, FreeDisk: 1 << 40})

		giveUp()
		wantError(t, <-woke, context.Canceled)
		wantEqual(t, "the queue's length", w.load().Queued, 0)
	})
}

// The world itself fails the test if the VMs ever exceed the limit.
func TestFiftySessionsShareMemoryForFour(t *testing.T) {
	scenario(t, engine.Config{MaxMemory: 4 * smallVM, MaxBoots: 2}, func(t *testing.T, w *world) {
		var results []<-chan error
		for i := range 50 {
			name := fmt.Sprint("s", i)
			cmd := w.work(w.create(name, host.Spec{}), name, time.Second)
			results = append(results, inBackground(t.Context(), func(context.Context) error { return cmd.Run() }))
		}
		for i, result := range results {
			must(t, <-result)
			w.wantRuns(fmt.Sprint("s", i), 1)
		}
		w.wantBoots(50)
		for _, event := range w.takeEvents() {
			if !strings.Contains(event, string(events.Woke)) && !strings.Contains(event, string(events.Slept)) {
				t.Errorf("unexpected event: %s", event)
			}
		}
	})
}

func TestLowDiskRefusesNewWorkButNotRemoval(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		ctx, s := t.Context(), w.create("box", host.Spec{})
		w.setDiskFull(true)
		wantError(t, errorOf(w.client.Create(ctx, "new", host.Spec{})), host.ErrLowDisk)
		wantError(t, s.Wake(ctx), host.ErrLowDisk)
		wantError(t, s.Snapshot(ctx, "snap", diskOnly), host.ErrLowDisk)
		must(t, w.client.Remove(ctx, "box"))
		w.wantEntries("sessions")
	})
}

func TestLowDiskTurnsAPauseIntoASleep(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s := w.createAwake("box", host.Spec{})
		w.setDiskFull(true)
		wantError(t, s.Pause(t.Context()), host.ErrLowDisk, "put to sleep instead")
		w.wantEvents("box woke", "box slept: the host's disk had no space")
	})
}
