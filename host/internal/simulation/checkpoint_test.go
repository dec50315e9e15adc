//go:build linux

package simulation

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/engine"
)

var checkpointed = host.Spec{Checkpoints: 5}

// wantUndoable checks whether the call that wrote a file can be undone. If it can, it is.
func (w *world) wantUndoable(s *host.Session, file string, want bool) {
	w.t.Helper()
	_, err := s.Undo(w.t.Context(), file, host.UndoOptions{})
	if want {
		must(w.t, err)
	} else {
		wantError(w.t, err, fs.ErrNotExist, noCheckpoint)
	}
}

func TestCopiesLeaveCheckpointsOutUnlessAsked(t *testing.T) {
	inEachState(t, engine.Config{SaveBlanks: true}, func(t *testing.T, w *world, _ host.State, enter func(*host.Session)) {
		ctx := t.Context()
		s := w.createWith("box", checkpointed, "file")
		for _, options := range []host.SnapshotOptions{diskOnly, withMemory, {WithCheckpoints: true}, {WithMemory: true, WithCheckpoints: true}} {
			must(t, s.Wake(ctx))
			enter(s)
			copies, err := s.Fork(ctx, options, "a", "b")
			must(t, errors.Join(err, s.Snapshot(ctx, "snap", options)))
			for _, copied := range append(copies, w.create("c", host.Spec{From: "snap"})) {
				w.wantState(copied, map[bool]host.State{false: host.Asleep, true: host.Paused}[options.WithMemory])
				w.wantFiles(copied, "file")
				wantEqual(t, "why a copy booted cold", w.info(copied).VM.ColdReason, "")
				w.wantUndoable(copied, "file", options.WithCheckpoints)
				must(t, w.client.Remove(ctx, copied.Name()))
			}
			must(t, w.client.RemoveSnapshot(ctx, "snap"))
		}
		must(t, s.Sleep(ctx))
		for name, with := range map[string]bool{"without": false, "with": true} {
			imported, err := w.client.Import(ctx, name, bytes.NewReader(w.export(s, host.ExportOptions{WithoutImages: true, WithCheckpoints: with})))
			must(t, err)
			w.wantFormat(name, "3")
			w.wantUndoable(imported, "file", with)
		}
		w.wantUndoable(s, "file", true)
		w.wantEntries("sessions", "box", "with", "without")
	})
}

func TestOnlyACopyThatMayHaveCheckpointsTakesAVM(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		ctx := t.Context()
		plain, s := w.createWith("plain", host.Spec{}, "a"), w.createWith("box", checkpointed, "b")
		must(t, errors.Join(errorOf(plain.Fork(ctx, diskOnly, "p1")), errorOf(plain.Fork(ctx, withMemory, "p2")), plain.Sleep(ctx)))
		w.export(plain, host.ExportOptions{})
		must(t, errorOf(s.Fork(ctx, host.SnapshotOptions{WithCheckpoints: true}, "c1")))
		w.wantBoots(2)
		must(t, errorOf(s.Fork(ctx, withMemory, "c2", "c3", "c4")))
		w.wantBoots(3)

		// The checkpoints are on the disk until the next cold boot.
		w.update(s, func(spec *host.Spec) { spec.Checkpoints = 0 })
		must(t, s.Snapshot(ctx, "snap", diskOnly))
		wantEqual(t, "whether the snapshot has checkpoints", w.hasCheckpoints("snapshots/snap"), false)
	})
}

func TestSourceIsFreeWhileItsCopyWaitsForMemory(t *testing.T) {
	scenario(t, engine.Config{MaxMemory: smallVM}, func(t *testing.T, w *world) {
		ctx := t.Context()
		s := w.createWith("box", host.Spec{Checkpoints: 5, IdleTimeout: -1}, "early")
		copied := inBackground(ctx, func(ctx context.Context) error { return s.Snapshot(ctx, "snap", withMemory) })
		time.Sleep(time.Minute)
		wantEqual(t, "the queue", w.load().Queued, 1)
		must(t, errors.Join(w.work(s, "late", 0).Run(), s.Sleep(ctx), <-copied))
		w.wantFiles(w.create("copy", host.Spec{From: "snap"}), "early")
	})
}

func TestNextHostKillsAScratchVM(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s := w.createWith("box", checkpointed, "file")
		must(t, s.Sleep(t.Context()))
		ctx, giveUp := context.WithCancel(t.Context())
		w.setOnBoot(func(*fakeVM) {
			giveUp()
			w.host().kill()
		})
		wantError(t, s.Snapshot(ctx, "snap", diskOnly), context.Canceled)
		w.setOnBoot(nil)
		wantEqual(t, "the number of VMs", len(w.runningVMs()), 1)
		w.restartHost()
		wantEqual(t, "the number of VMs", len(w.runningVMs()), 0)
		w.wantEntries("sessions", "box")
		w.wantEntries("snapshots")
		w.wantEntries("blank-vms")
	})
}

func TestCopyWithUnusableMemoryHasNoCheckpoints(t *testing.T) {
	for file, damage := range map[string]func([]byte) []byte{
		"ram":         func([]byte) []byte { return []byte("garbage") },
		"memory.json": func(text []byte) []byte { return bytes.Replace(text, []byte(`"fake"`), []byte(`"other"`), 1) },
	} {
		scenario(t, engine.Config{}, func(t *testing.T, w *world) {
			s := w.createWith("box", checkpointed, "file")
			must(t, s.Pause(t.Context()))
			w.rewrite("sessions/box/memory/"+file, damage)
			copies, err := s.Fork(t.Context(), withMemory, "copy")
			must(t, err)
			w.wantUndoable(copies[0], "file", false)
			if w.info(copies[0]).VM.ColdReason == "" {
				t.Errorf("with a damaged %s, the copy doesn't say why it booted", file)
			}
		})
	}
}

func TestMovesSnapshotHasNoCheckpoints(t *testing.T) {
	scenario(t, engine.Config{MaxMemory: smallVM}, func(t *testing.T, w *world) {
		w.addImage("app", "1")
		snapshot, err := w.createWith("box", checkpointed, "file").MoveToImage(t.Context(), "app", allFiles)
		must(t, err)
		wantEqual(t, "whether the snapshot has checkpoints", w.hasCheckpoints("snapshots/"+snapshot), false)
	})
}

func TestOlderGuestWorksUntilItsNextColdBoot(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		ctx := t.Context()
		w.setOldAssets(true)
		s := w.createWith("box", host.Spec{}, "file")
		w.update(s, func(spec *host.Spec) { spec.Checkpoints, spec.CallTimeout = 5, time.Hour })
		must(t, s.Pause(ctx))
		w.wantFiles(s, "file")
		w.restartHost()
		copies, err := s.Fork(ctx, withMemory, "copy")
		must(t, err)
		w.wantFiles(copies[0], "file")

		must(t, s.Sleep(ctx))
		wantError(t, s.Wake(ctx), fs.ErrInvalid, "waxvm setup")
		wantError(t, s.Snapshot(ctx, "snap", diskOnly), fs.ErrInvalid, "waxvm setup")
		w.setOldAssets(false)
		must(t, withID(w.work(s, "new", 0)).Run())
		w.wantUndoable(s, "new", true)
	})
}

func TestFirstBootWithCheckpointsHasTimeToConvertTheDisk(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s := w.createWith("box", host.Spec{}, manyFiles)
		w.update(s, func(spec *host.Spec) { spec.Checkpoints = 5 })
		must(t, s.Sleep(t.Context()))
		wantError(t, s.Wake(t.Context()), nil, "did not answer within 1m")
		w.padDisk("box", 40<<20)
		began := time.Now()
		must(t, s.Wake(t.Context()))
		wantTook(t, "the boot", began, manyFilesTake)
	})
}
