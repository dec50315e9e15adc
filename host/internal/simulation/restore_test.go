//go:build linux

package simulation

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/engine"
)

// wantUndone replays the call that wrote a file, which must not run again.
func (w *world) wantUndone(s *host.Session, file string, want bool) {
	w.t.Helper()
	replay := withID(w.work(s, file, 0))
	must(w.t, replay.Run())
	w.wantRuns(file, 1)
	wantEqual(w.t, "Undone of "+file+" in "+s.Name(), replay.Result.Undone, want)
}

func (w *world) wantFormat(session, want string) {
	w.t.Helper()
	if record := w.record(session); !strings.Contains(record, `"format": `+want) {
		w.t.Errorf("want the format %s in %s", want, record)
	}
}

func TestRestoreKeepsTheSession(t *testing.T) {
	config := sharedHost
	config.MaxMemory = smallVM // a restore needs no second VM
	config.SaveBlanks = true
	inEachState(t, config, func(t *testing.T, w *world, state host.State, enter func(*host.Session)) {
		ctx := t.Context()
		s := w.createWith("box", host.Spec{Secrets: []host.Secret{{Name: "KEY", Hosts: []string{"a.test"}}}}, "early")
		must(t, errors.Join(s.Snapshot(ctx, "old", withMemory), withID(w.work(s, "late", 0)).Run(), s.Snapshot(ctx, "new", diskOnly)))
		must(t, s.SetSecret(ctx, "KEY", "value"))
		w.update(s, func(spec *host.Spec) { spec.Labels = map[string]string{"later": "yes"} })
		enter(s)
		before, secret := w.info(s), w.storedSecret("box")

		must(t, s.Restore(ctx, "old"))
		after, want := w.info(s), host.Asleep
		if state == host.Awake {
			want = host.Awake
		}
		wantEqual(t, "the session", []any{after.ID, after.Created, after.Spec, after.State, after.Crash}, []any{before.ID, before.Created, before.Spec, want, ""})
		wantEqual(t, "the secret", w.storedSecret("box"), secret)
		if after.Usage.Awake < before.Usage.Awake {
			t.Errorf("the time awake went from %v to %v", before.Usage.Awake, after.Usage.Awake)
		}
		if logs, err := s.Logs(ctx); err != nil || !bytes.Contains(logs.Activity, []byte("restored the files of the snapshot old\n")) {
			t.Errorf("the activity log is %q (%v)", logs.Activity, err)
		}
		w.wantFormat("box", "1")
		w.wantUndone(s, "early", false)
		w.wantUndone(s, "late", true)
		w.wantFiles(s, "early")

		must(t, s.Restore(ctx, "new"))
		w.wantUndone(s, "late", false)
		w.wantFiles(s, "early", "late")
		w.wantEntries("sessions", "box")
		w.wantEntries("blank-vms")
	})
}

func TestRestoreOfACrashedOrHungSession(t *testing.T) {
	for name, harm := range map[string]func(*fakeVM){"crashed": (*fakeVM).kill, "hung": func(vm *fakeVM) { vm.guest.hang() }} {
		t.Run(name, func(t *testing.T) {
			scenario(t, engine.Config{}, func(t *testing.T, w *world) {
				s := w.createWith("box", host.Spec{}, "early")
				must(t, errors.Join(s.Snapshot(t.Context(), "snap", diskOnly), withID(w.work(s, "late", 0)).Run()))
				harm(w.runningVMs()[0])
				time.Sleep(settle)
				must(t, s.Restore(t.Context(), "snap"))
				w.wantUndone(s, "late", true)
				w.wantFiles(s, "early")
			})
		})
	}
}

func TestRestoreGoesBackAcrossAMove(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		ctx := t.Context()
		must(t, errorOf(w.client.Images().Build(ctx, "new", func(dst string) error { return writeImageWithInit(dst, "/init") })))
		w.addImage("old", "1")
		s := w.createWith("box", host.Spec{Image: "old"}, "kept", "lost")
		before := w.info(s).Spec
		snapshot, err := s.MoveToImage(ctx, "new", "/kept")
		must(t, errors.Join(err, w.client.Images().Remove("old"), w.client.Images().Remove("new")))

		must(t, errors.Join(s.Restore(ctx, snapshot), w.client.RemoveSnapshot(ctx, snapshot)))
		wantEqual(t, "the spec", w.info(s).Spec, before)
		w.wantFiles(s, "kept", "lost")
		w.wantImages(" [box]")
	})
}

func TestRestoreTakesWhatDescribesTheDisk(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		ctx := t.Context()
		s := w.createWith("box", host.Spec{Disk: 256 << 20}, "plain")
		other := w.createWith("other", host.Spec{Disk: 512 << 20, Checkpoints: 3}, "other")
		must(t, errors.Join(s.Snapshot(ctx, "plain", diskOnly), other.Snapshot(ctx, "large", host.SnapshotOptions{WithCheckpoints: true})))

		must(t, errors.Join(s.Sleep(ctx), s.Restore(ctx, "large")))
		spec := w.info(s).Spec
		wantEqual(t, "the disk and the checkpoints", []any{spec.Disk, spec.Checkpoints, w.hasCheckpoints("sessions/box")}, []any{int64(512 << 20), 0, false})
		w.wantFormat("box", "3")
		w.wantFiles(s, "other")

		must(t, errors.Join(s.Restore(ctx, "plain"), other.Restore(ctx, "plain")))
		wantEqual(t, "the disk", w.info(s).Spec.Disk, 512<<20)
		w.wantFormat("box", "1")
		w.wantFormat("other", "3")
		w.wantFiles(other, "plain")
	})
}

func TestRefusedRestoreChangesNothing(t *testing.T) {
	inEachState(t, engine.Config{}, func(t *testing.T, w *world, state host.State, enter func(*host.Session)) {
		ctx := t.Context()
		w.addImage("app", "1")
		s := w.createWith("box", host.Spec{Init: "/init"}, "file")
		for _, snapshot := range []string{"good", "cut", "garbled"} {
			must(t, s.Snapshot(ctx, snapshot, diskOnly))
		}
		must(t, w.create("other", host.Spec{}).Snapshot(ctx, "no-init", diskOnly))
		must(t, os.Truncate(w.path("snapshots/cut/disk.img"), 4096))
		w.rewrite("snapshots/garbled/session.json", func([]byte) []byte { return []byte("{") })
		if state != host.Asleep {
			must(t, withID(w.work(s, "running", time.Minute)).Detach())
		}
		enter(s)
		before := w.record("box")

		wantError(t, s.Restore(ctx, "none"), fs.ErrNotExist, "no snapshot none")
		wantError(t, s.Restore(ctx, "../good"), fs.ErrInvalid, "invalid snapshot name")
		wantError(t, s.Restore(ctx, "cut"), host.ErrDamaged, "the snapshot cut", "cut short")
		wantError(t, s.Restore(ctx, "garbled"), host.ErrDamaged, "the snapshot garbled")
		wantError(t, s.Restore(ctx, "no-init"), fs.ErrInvalid, `"/init"`, "--init none")
		w.setDiskFull(true)
		wantError(t, s.Restore(ctx, "good"), host.ErrLowDisk)
		w.setDiskFull(false)
		w.wantState(s, state)
		if state != host.Awake { // only the restore's own VM shows this
			w.setOldAssets(true)
			wantError(t, s.Restore(ctx, "good"), fs.ErrInvalid, "waxvm setup")
			w.wantState(s, state)
		}
		wantEqual(t, "the record", w.record("box"), before)
		w.wantEntries("sessions", "box", "other")
		if state != host.Asleep {
			must(t, errors.Join(s.Wake(ctx), withID(w.work(s, "running", time.Minute)).Run()))
		}
	})
}

func TestKeyRestoresWithinItsQuota(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		ctx, h := t.Context(), w.tenant("a", host.Limits{})
		s := w.createIn(h, "box", host.Spec{Disk: 256 << 20})
		must(t, errors.Join(w.createIn(h, "large", host.Spec{}).Snapshot(ctx, "large", diskOnly), h.Remove(ctx, "large"), s.Wake(ctx)))
		must(t, w.create("box", host.Spec{}).Snapshot(ctx, "others", diskOnly))
		own := w.through(w.withKey(w.newKey(host.Key{Project: "a", Session: "box"})), s)
		wantError(t, own.Restore(ctx, "large"), fs.ErrPermission)
		wantError(t, s.Restore(ctx, "others"), fs.ErrNotExist)
		w.setLimits("a", func(l *host.Limits) { l.Disk = 1 << 30 })
		boot := w.info(s).VM.Booted
		wantError(t, s.Restore(ctx, "large"), host.ErrExhausted, "--max-disk")
		wantEqual(t, "the boot", w.info(s).VM.Booted, boot)

		w.setLimits("a", func(l *host.Limits) { l.Disk = 1 << 40 })
		must(t, s.Restore(ctx, "large"))
		if line := "msg=change rpc=RestoreSession key=a project=a from=pipe session=box snapshot=large"; !strings.Contains(w.logText(), line) {
			t.Errorf("the log lacks %s", line)
		}
	})
}

func TestRetriedRestoreHappensOnce(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s, flaky := w.createWith("box", host.Spec{}, "early"), w.flakyClient()
		must(t, errors.Join(s.Snapshot(t.Context(), "snap", diskOnly), w.work(s, "late", 0).Run()))
		flaky.loseAnswerOnce(func(int) bool { return strings.Contains(w.record("box"), `"update_requests"`) })
		flaky.beforeRedial(func() { must(t, w.work(s, "later", 0).Run()) })
		must(t, w.through(flaky.Host, s).Restore(t.Context(), "snap"))
		w.wantFiles(s, "early", "later")
	})
}

func TestRestoreLeavesAnExportItsDisk(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		ctx := t.Context()
		s := w.createWith("box", host.Spec{}, "early")
		must(t, errors.Join(s.Snapshot(ctx, "snap", diskOnly), withID(w.work(s, "late", 0)).Run(), s.Sleep(ctx)))
		w.padDisk("box", 64<<20) // more than the connection holds
		r, stalled := io.Pipe()
		exported := inBackground(ctx, func(ctx context.Context) error {
			defer stalled.Close()
			return s.Export(ctx, stalled, host.ExportOptions{WithoutImages: true})
		})
		time.Sleep(settle)
		must(t, s.Restore(ctx, "snap"))
		w.wantFiles(s, "early")
		imported, err := w.client.Import(ctx, "imported", r)
		must(t, errors.Join(err, <-exported))
		w.wantFiles(imported, "early", "late")
	})
}

// padDisk makes a sleeping session's disk take so many more bytes.
func (w *world) padDisk(session string, size int) {
	w.t.Helper()
	disk, err := os.OpenFile(w.path("sessions/"+session+"/disk.img"), os.O_WRONLY, 0)
	must(w.t, err)
	must(w.t, errors.Join(errorOf(disk.WriteAt(bytes.Repeat([]byte{1}, size), 2<<20)), disk.Close()))
}

// Each fault comes at each file operation of a restore in turn.
func TestRestoreIsWholeWhereverItIsCut(t *testing.T) { atEachCut(t, (*world).cutRestore) }

// cutRestore injects a fault at the nth change to a file, and checks that the session is then the old one or the new.
// The snapshot has another image, so a fake guest notices a disk that doesn't go with its record.
func (w *world) cutRestore(n int32, inject cutFault) (restored, wasCut bool) {
	t := w.t
	w.addImage("app", "new")
	s := w.createWith("box", host.Spec{}, "early")
	oldImage := w.info(s).ImageDigest
	snapshot, err := s.MoveToImage(t.Context(), "app", allFiles)
	must(t, errors.Join(err, withID(w.work(s, "late", 0)).Run(), s.Pause(t.Context())))
	ctx, result, wasCut := w.cutAtChange(n, inject, func(ctx context.Context) error { return s.Restore(ctx, snapshot) })
	if record := w.record("box"); strings.Contains(record, `"new_disk"`) {
		w.wantFormat("box", "3")
	}
	hostDied := w.host().isDead()
	w.restartHost()
	err = <-result

	restored = w.info(s).ImageDigest == oldImage
	if err == nil && !restored || err != nil && (hostDied || restored) && ctx.Err() == nil { // a client that lives sends its request again
		t.Errorf("the restore gave %v, and the session is restored: %t", err, restored)
	}
	want := []string{"early", "late"}
	if restored {
		want = want[:1]
	}
	// Whichever use comes first must settle the restore.
	sessions := []*host.Session{s}
	switch n % 3 {
	case 0:
		forks, err := s.Fork(t.Context(), diskOnly, "fork")
		must(t, err)
		sessions = []*host.Session{forks[0], s}
	case 1:
		must(t, s.Sleep(t.Context()))
		imported, err := w.client.Import(t.Context(), "imported", bytes.NewReader(w.export(s, host.ExportOptions{WithoutImages: true})))
		must(t, err)
		sessions = []*host.Session{imported, s}
	}
	for _, s := range sessions {
		w.wantUndone(s, "late", restored)
		w.wantFiles(s, want...)
		w.wantFormat(s.Name(), "1")
	}
	wantEqual(t, "whether a second disk is left", w.has("sessions/box/new-disk.img"), false)
	left, _ := os.ReadDir(w.path("blank-vms")) // it is missing if no VM has needed it
	wantEqual(t, "the number of scratch VMs", len(left), 0)
	return restored, wasCut
}
