//go:build linux

package simulation

import (
	"bytes"
	"io/fs"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/engine"
)

// wantRemovedAfter checks that a session exists for so long from now, and no longer.
func (w *world) wantRemovedAfter(s *host.Session, d time.Duration) {
	w.t.Helper()
	time.Sleep(d - time.Nanosecond)
	w.info(s)
	time.Sleep(settle)
	wantError(w.t, errorOf(s.Info(w.t.Context())), fs.ErrNotExist)
}

func TestDeadlineKeepsASessionAwakeAndThenEndsItsWork(t *testing.T) {
	for onIdle, event := range map[host.State]string{host.Asleep: "box slept", host.Paused: "box paused"} {
		scenario(t, engine.Config{}, func(t *testing.T, w *world) {
			deadline := time.Now().Add(time.Hour)
			s := w.createAwake("box", host.Spec{IdleTimeout: time.Minute, OnIdle: onIdle, Deadline: deadline})
			time.Sleep(30 * time.Minute)
			must(t, withID(w.work(s, "file", 45*time.Minute)).Detach())
			w.wantAwakeFor(s, time.Until(deadline), onIdle)
			w.wantEvents("box woke", event+": its deadline had come")
		})
	}
}

func TestNothingWakesASessionAfterItsDeadline(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s := w.create("box", host.Spec{Deadline: time.Now().Add(time.Minute)})
		wantError(t, withID(w.work(s, "file", time.Hour)).Run(), host.ErrExhausted, "deadline") // its reader would wake it for the record
		wantError(t, s.Wake(t.Context()), host.ErrExhausted, "--deadline")
		w.wantBoots(1)
		w.update(s, func(spec *host.Spec) { spec.Deadline = time.Time{} })
		must(t, s.Wake(t.Context()))
	})
}

func TestDeadlineRemovesASessionInAnyState(t *testing.T) {
	for _, state := range []host.State{host.Asleep, host.Awake, host.Paused} {
		scenario(t, engine.Config{}, func(t *testing.T, w *world) {
			deadline := time.Now().Add(time.Hour)
			s := w.create("box", host.Spec{Deadline: deadline, RemoveAtDeadline: true})
			if state != host.Asleep {
				must(t, s.Wake(t.Context()))
			}
			if state == host.Paused {
				must(t, s.Pause(t.Context()))
			}
			w.takeEvents()
			w.wantRemovedAfter(s, time.Until(deadline))
			w.wantEvents("box removed: its deadline had come")
			wantEqual(t, "the number of VMs", len(w.runningVMs()), 0)
		})
	}
}

func TestUpdateMovesOrLiftsADeadline(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		spec := host.Spec{Deadline: time.Now().Add(time.Hour), RemoveAtDeadline: true}
		earlier, later, lifted := w.create("earlier", spec), w.create("later", spec), w.create("lifted", spec)
		start := time.Now()
		w.update(earlier, func(spec *host.Spec) { spec.Deadline = start.Add(time.Minute) })
		w.update(later, func(spec *host.Spec) { spec.Deadline = start.Add(2 * time.Hour) })
		w.update(lifted, func(spec *host.Spec) { spec.Deadline = time.Time{} })
		w.wantRemovedAfter(earlier, time.Until(start.Add(time.Minute)))
		w.wantRemovedAfter(later, time.Until(start.Add(2*time.Hour)))
		w.wantState(lifted, host.Asleep)
	})
}

func TestDeadlinesOutlastTheHost(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		soon, late := time.Now().Add(time.Minute), time.Now().Add(time.Hour)
		missedPause := w.createAwake("missed-pause", host.Spec{Deadline: soon, OnIdle: host.Paused})
		missedRemoval := w.createAwake("missed-removal", host.Spec{Deadline: soon, RemoveAtDeadline: true})
		coming := w.create("coming", host.Spec{Deadline: late, RemoveAtDeadline: true})
		w.stopHost()
		time.Sleep(2 * time.Minute)
		must(t, w.startHost())
		time.Sleep(time.Minute)
		w.wantState(missedPause, host.Paused)
		wantError(t, errorOf(missedRemoval.Info(t.Context())), fs.ErrNotExist)
		w.wantRemovedAfter(coming, time.Until(late))
	})
}

func TestARemovalThatFailsIsTriedAgain(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		deadline := time.Now().Add(time.Hour)
		s := w.create("box", host.Spec{Deadline: deadline, RemoveAtDeadline: true})
		w.interceptStorage(func(*hostProcess, fsOp) error {
			if time.Now().Equal(deadline) {
				return syscall.EMFILE
			}
			return nil
		})
		w.wantRemovedAfter(s, time.Until(deadline)+time.Minute)
	})
}

func TestNoCopyTakesADeadline(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		ctx := t.Context()
		s := w.create("box", host.Spec{Deadline: time.Now().Add(time.Hour), RemoveAtDeadline: true})
		var export bytes.Buffer
		must(t, s.Export(ctx, &export, host.ExportOptions{}))
		must(t, s.Snapshot(ctx, "snap", host.SnapshotOptions{}))
		must(t, errorOf(s.Fork(ctx, host.SnapshotOptions{}, "fork")))
		must(t, errorOf(w.client.Import(ctx, "import", &export)))
		w.create("started", host.Spec{From: "snap"})
		w.restartHost()
		time.Sleep(2 * time.Hour)
		synctest.Wait()
		w.wantEntries("sessions", "fork", "import", "started")
	})
}

func TestADeadlineNeverReachesALaterSessionOfTheSameName(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		w.create("box", host.Spec{Deadline: time.Now().Add(time.Hour), RemoveAtDeadline: true})
		must(t, w.client.Remove(t.Context(), "box"))
		s := w.create("box", host.Spec{})
		time.Sleep(2 * time.Hour)
		w.wantState(s, host.Asleep)
	})
}
