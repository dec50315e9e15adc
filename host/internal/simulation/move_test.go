//go:build linux

package simulation

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/engine"
)

// createWith makes an awake session that has some files, each from a call with an ID.
func (w *world) createWith(name string, spec host.Spec, files ...string) *host.Session {
	w.t.Helper()
	s := w.create(name, spec)
	for _, file := range files {
		must(w.t, withID(w.work(s, file, 0)).Run())
	}
	return s
}

func (w *world) snapshotNames() (names []string) {
	w.t.Helper()
	all, err := w.client.Snapshots(w.t.Context())
	must(w.t, err)
	for _, snapshot := range all {
		names = append(names, snapshot.Name)
	}
	return names
}

func (w *world) record(session string) string {
	text, _ := os.ReadFile(w.path("sessions/" + session + "/session.json"))
	return string(text)
}

// inEachState runs a scenario for a session that is awake, paused and asleep. The function enter puts an awake session in that state.
func inEachState(t *testing.T, config engine.Config, test func(t *testing.T, w *world, state host.State, enter func(*host.Session))) {
	for state, enter := range map[host.State]func(*host.Session, context.Context) error{
		host.Awake: (*host.Session).Wake, host.Paused: (*host.Session).Pause, host.Asleep: (*host.Session).Sleep,
	} {
		t.Run(string(state), func(t *testing.T) {
			scenario(t, config, func(t *testing.T, w *world) {
				test(t, w, state, func(s *host.Session) { must(t, enter(s, t.Context())) })
			})
		})
	}
}

func TestMoveKeepsTheSessionAndMakesASnapshot(t *testing.T) {
	config := sharedHost
	config.MaxMemory = smallVM // a move needs no second VM
	config.SaveBlanks = true
	inEachState(t, config, func(t *testing.T, w *world, _ host.State, enter func(*host.Session)) {
		ctx, old := t.Context(), w.addImage("app", "1")
		s := w.createWith("box", host.Spec{Image: "app", Secrets: []host.Secret{{Name: "KEY", Hosts: []string{"a.test"}}}}, "workspace", "lost")
		must(t, s.SetSecret(ctx, "KEY", "value"))
		enter(s)
		patched, before, secret := w.addImage("app", "2"), w.info(s), w.storedSecret("box")

		snapshot, err := s.MoveToImage(ctx, "app", "/workspace")
		must(t, err)
		after := w.info(s)
		before.Spec.ImageDigest = patched
		wantEqual(t, "the session", []any{after.ID, after.Created, after.Spec, after.State, after.Crash}, []any{before.ID, before.Created, before.Spec, host.Asleep, ""})
		wantEqual(t, "the secret", w.storedSecret("box"), secret)
		if after.Usage.Awake <= before.Usage.Awake {
			t.Errorf("the time awake went from %v to %v", before.Usage.Awake, after.Usage.Awake)
		}
		if record := w.record("box"); !strings.Contains(record, `"format": 1`) {
			t.Errorf("an older release can't read %s", record)
		}
		logs, err := s.Logs(ctx)
		if err != nil || !bytes.Contains(logs.Activity, []byte(snapshot+`; kept ["/workspace"]`)) {
			t.Errorf("the activity log is %q (%v)", logs.Activity, err)
		}
		must(t, withID(w.work(s, "lost", 0)).Run())
		w.wantRuns("lost", 1)
		w.wantFiles(s, "workspace")

		back := w.create("back", host.Spec{From: snapshot, WithSecrets: true})
		wantEqual(t, "the snapshot's image and secret", []string{w.info(back).ImageDigest, w.storedSecret("back")}, []string{old, secret})
		w.wantFiles(back, "workspace", "lost")
		must(t, errors.Join(w.client.Remove(ctx, "back"), w.client.RemoveSnapshot(ctx, snapshot)))
		w.wantImages("app [box]")

		again, err := s.MoveToImage(ctx, "app", "/workspace")
		must(t, err)
		wantEqual(t, "the snapshot of a move to the same image", again, "")
		w.wantEntries("snapshots")
	})
}

func TestRefusedMoveChangesNothing(t *testing.T) {
	inEachState(t, engine.Config{}, func(t *testing.T, w *world, state host.State, enter func(*host.Session)) {
		ctx := t.Context()
		w.addImage("app", "1")
		s := w.createWith("box", host.Spec{Tools: []host.ToolDisk{{Image: "app", Path: "/opt/tools"}}}, "file", hugeFile)
		running := withID(w.work(s, "running", time.Minute))
		if state != host.Asleep {
			must(t, running.Detach())
		}
		enter(s)
		before := w.record("box")
		for _, refused := range []struct {
			image string
			keep  []string
			kind  error
			says  string
		}{
			{"app", nil, fs.ErrInvalid, "names no path to keep"},
			{"app", []string{"file"}, fs.ErrInvalid, "absolute path"},
			{"app", []string{""}, fs.ErrInvalid, "absolute path"},
			{"app", []string{"/a\x00"}, fs.ErrInvalid, "absolute path"},
			{"app", []string{"/file/.."}, fs.ErrInvalid, "keeping /"},
			{"app", []string{"/file", "/proc"}, fs.ErrInvalid, "each boot makes anew"},
			{"app", []string{"/run/secrets"}, fs.ErrInvalid, "each boot makes anew"},
			{"app", []string{"/opt/tools/bin"}, fs.ErrInvalid, "tool disk"},
			{"app", slices.Repeat([]string{"/file"}, 257), fs.ErrInvalid, "limit of 256"},
			{"app", []string{"/file", "/missing"}, fs.ErrInvalid, `no "/missing"`},
			{"app", []string{"/" + hugeFile}, host.ErrExhausted, "`waxvm update box --disk 20864M`"},
			{"none", []string{"/file"}, fs.ErrNotExist, `no image "none"`},
			{"../app", []string{"/file"}, fs.ErrInvalid, "invalid image name"},
		} {
			wantError(t, errorOf(s.MoveToImage(ctx, refused.image, refused.keep...)), refused.kind, refused.says)
			wantEqual(t, "the state and the crash", []any{w.info(s).State, w.info(s).Crash}, []any{state, ""})
		}
		w.setDiskFull(true)
		wantError(t, errorOf(s.MoveToImage(ctx, "app", "/file")), host.ErrLowDisk)
		w.setDiskFull(false)
		time.Sleep(settle)
		wantEqual(t, "the record", w.record("box"), before)
		w.wantEntries("snapshots")
		w.wantEntries("sessions", "box")
		if state != host.Asleep {
			must(t, errors.Join(s.Wake(ctx), withID(w.work(s, "running", time.Minute)).Run()))
		}

		// The cure works, though the disk grows only at the next cold boot.
		w.update(s, func(spec *host.Spec) { spec.Disk = 20864 << 20 })
		must(t, errorOf(s.MoveToImage(ctx, "app", "/"+hugeFile)))
		w.wantFiles(s, hugeFile)
	})
}

// writeImageWithInit writes an image whose trailer records an init, as package imagefile documents it.
func writeImageWithInit(dst, init string) error {
	err := writeImage(dst, "")
	disk, readErr := os.ReadFile(dst)
	if err = errors.Join(err, readErr, os.Remove(dst)); err != nil {
		return err
	}
	config := fmt.Appendf(nil, `{"architecture": %q, "init": %q}`, runtime.GOARCH, init)
	footer := append(binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, uint32(len(config))), 1), "waxvmimg"...)
	image := slices.Concat(disk[:len(disk)-4096], config, make([]byte, 4096-len(config)-len(footer)-sha256.Size), footer)
	digest := sha256.Sum256(image)
	return os.WriteFile(dst, append(image, digest[:]...), 0o600)
}

func TestMoveTakesTheNewImagesInit(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		ctx := t.Context()
		for name, init := range map[string]string{"one": "/init-1", "two": "/init-2", "plain": ""} {
			must(t, errorOf(w.client.Images().Build(ctx, name, func(dst string) error { return writeImageWithInit(dst, init) })))
		}
		for i, c := range []struct{ from, init, want string }{{"one", "", "/init-2"}, {"plain", "", "/init-2"}, {"one", "none", "none"}, {"plain", "/init-2", "/init-2"}} {
			s := w.createWith(fmt.Sprint("s", i), host.Spec{Image: c.from, Init: c.init})
			must(t, errorOf(s.MoveToImage(ctx, "two", allFiles)))
			wantEqual(t, fmt.Sprintf("the init after %+v", c), w.info(s).Spec.Init, c.want)
		}
		s := w.createAwake("box", host.Spec{Image: "one"})
		wantError(t, errorOf(s.MoveToImage(ctx, "plain", allFiles)), fs.ErrInvalid, `"/init-1"`, "put the session to sleep")
		w.wantState(s, host.Awake)
		must(t, s.Sleep(ctx))
		wantError(t, errorOf(s.MoveToImage(ctx, "plain", allFiles)), fs.ErrInvalid, "lacks the session's init")
		wantEqual(t, "the number of snapshots", len(w.snapshotNames()), 4)
	})
}

// A cutFault returns the error, if any, of the file operation at which it comes.
type cutFault func(w *world, killClient func()) error

// Each fault comes at each file operation of a move in turn.
func TestMoveIsWholeWhereverItIsCut(t *testing.T) { atEachCut(t, (*world).cutMove) }

// atEachCut calls cut in a new world for each fault and each n, in steps of cutStep.
// It stops once the operation ends before its nth change to a file.
func atEachCut(t *testing.T, cut func(w *world, n int32, inject cutFault) (tookEffect, wasCut bool)) {
	for name, inject := range map[string]cutFault{
		"the host is killed": func(w *world, _ func()) error {
			w.host().kill()
			return nil
		},
		"the host and the client are killed": func(w *world, killClient func()) error {
			killClient()
			w.host().kill()
			return nil
		},
		"the VM is killed": func(w *world, _ func()) error {
			go func() {
				w.delay(100 * time.Millisecond) // the guest's steps come between the host's
				for _, vm := range w.runningVMs() {
					vm.kill()
				}
			}()
			return nil
		},
		"the operation fails": func(*world, func()) error { return unix.EIO },
	} {
		t.Run(name, func(t *testing.T) {
			outcomes := map[bool]int{}
			for cutAt, wasCut := int32(1), true; wasCut && !t.Failed(); cutAt += cutStep {
				scenario(t, engine.Config{}, func(_ *testing.T, w *world) {
					var tookEffect bool
					tookEffect, wasCut = cut(w, cutAt, inject)
					outcomes[tookEffect]++
				})
			}
			mustPrevent := name != "the host is killed" && cutStep == 1 // a sample can miss the few cuts that prevent the operation
			if outcomes[true] == 0 || outcomes[false] == 0 && mustPrevent {
				t.Errorf("the operation took effect %d times, and had none %d times", outcomes[true], outcomes[false])
			}
		})
	}
}

// cutAtChange starts an operation, and injects a fault at its nth change to a file. It returns once the operation has had
// time to end. The operation's context ends if the fault kills the client.
func (w *world) cutAtChange(n int32, inject cutFault, operation func(context.Context) error) (_ context.Context, result <-chan error, wasCut bool) {
	ctx, giveUp := context.WithCancel(w.t.Context())
	w.t.Cleanup(giveUp)
	var changes atomic.Int32
	w.interceptStorage(func(_ *hostProcess, op fsOp) error {
		if !op.changes || changes.Add(1) != n {
			return nil
		}
		w.logf("the fault comes at %+v", op)
		return inject(w, giveUp)
	})
	defer w.interceptStorage(nil)
	result = inBackground(ctx, operation)
	time.Sleep(10 * time.Second)
	return ctx, result, changes.Load() >= n
}

// cutMove injects a fault at the nth change to a file, and checks that the session is then the old one or the new.
func (w *world) cutMove(n int32, inject cutFault) (moved, wasCut bool) {
	t, newImage := w.t, w.addImage("app", "new")
	s := w.createWith("box", host.Spec{}, "kept", "lost")
	must(t, s.Pause(t.Context()))
	ctx, result, wasCut := w.cutAtChange(n, inject, func(ctx context.Context) error { return errorOf(s.MoveToImage(ctx, "app", "/kept")) })
	hostDied := w.host().isDead()
	w.restartHost()
	err := <-result

	moved = w.info(s).ImageDigest == newImage
	snapshots := w.snapshotNames()
	switch {
	case err == nil && !moved, err != nil && hostDied && ctx.Err() == nil: // a client that lives sends its request again
		t.Errorf("the move gave %v, and the session has moved: %t", err, moved)
	case moved && len(snapshots) != 1, !moved && !hostDied && len(snapshots) != 0:
		t.Errorf("the snapshots are %q, and the session has moved: %t", snapshots, moved)
	}
	want := []string{"kept", "lost"}
	for _, snapshot := range snapshots {
		w.wantFiles(w.create("back", host.Spec{From: snapshot}), want...)
	}
	if moved {
		want = want[:1]
	}
	// The copies come first, since the session's own boot would settle the move.
	forks, err := s.Fork(t.Context(), diskOnly, "fork")
	must(t, errors.Join(err, s.Sleep(t.Context())))
	imported, err := w.client.Import(t.Context(), "imported", bytes.NewReader(w.export(s, host.ExportOptions{WithoutImages: true})))
	must(t, err)
	for _, s := range []*host.Session{forks[0], imported, s} {
		must(t, withID(w.work(s, "lost", 0)).Run())
		w.wantFiles(s, want...)
	}
	w.wantRuns("lost", 1)
	return moved, wasCut
}

func TestRetriedMoveHappensOnce(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		w.addImage("app", "1")
		s, flaky := w.createWith("box", host.Spec{}, "kept"), w.flakyClient()
		flaky.loseAnswerOnce(func(int) bool { return strings.Contains(w.record("box"), `"app"`) })
		flaky.beforeRedial(func() {
			must(t, w.work(s, "later", 0).Run())
			w.addImage("app", "2")
		})
		snapshot, err := w.through(flaky.Host, s).MoveToImage(t.Context(), "app", "/kept")
		must(t, err)
		w.wantEntries("snapshots", snapshot)
		w.wantFiles(s, "kept", "later")
	})
}

func TestKeyMovesWithinItsQuota(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		ctx, h := t.Context(), w.tenant("a", host.Limits{})
		w.addImage("others", "1")
		must(t, errorOf(h.Images().Build(ctx, "app", func(dst string) error { return writeImage(dst, "2") })))
		s := w.createIn(h, "box", host.Spec{})
		must(t, s.Wake(ctx))
		own := w.through(w.withKey(w.newKey(host.Key{Project: "a", Session: "box"})), s)
		wantError(t, errorOf(own.MoveToImage(ctx, "app", allFiles)), fs.ErrPermission)
		wantError(t, errorOf(s.MoveToImage(ctx, "others", allFiles)), fs.ErrNotExist)
		w.setLimits("a", func(l *host.Limits) { l.Disk = 1 << 30 })
		wantError(t, errorOf(s.MoveToImage(ctx, "app", allFiles)), host.ErrExhausted, "makes a snapshot", "--max-disk")
		w.wantState(s, host.Awake)

		w.setLimits("a", func(l *host.Limits) { l.Disk = 1 << 40 })
		must(t, errorOf(s.MoveToImage(ctx, "app", allFiles)))
		if line := "msg=change rpc=MoveSessionToImage key=a project=a from=pipe session=box image=app keep=/all"; !strings.Contains(w.logText(), line) {
			t.Errorf("the log lacks %s", line)
		}
	})
}

func TestOutdatedSessions(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		wantOutdated := func(want ...string) {
			t.Helper()
			all, err := w.client.List(t.Context())
			must(t, err)
			outdated, err := w.client.ListOutdated(t.Context())
			must(t, err)
			wantEqual(t, "what ListOutdated lists", len(outdated), len(want))
			var got []string
			for _, listed := range all {
				_, info, err := w.client.SessionInfo(t.Context(), listed.Name)
				must(t, err)
				wantEqual(t, "Outdated of "+info.Name, info.Outdated, listed.Outdated)
				if listed.Outdated {
					got = append(got, listed.Name)
				}
			}
			wantEqual(t, "the outdated sessions", got, want)
		}
		w.addImage("app", "1")
		first := w.create("first", host.Spec{Image: "app"})
		w.create("second", host.Spec{Image: "app"})
		w.create("plain", host.Spec{})
		wantOutdated()
		w.addImage("app", "2")
		w.create("third", host.Spec{Image: "app"})
		wantOutdated("first", "second")
		must(t, errorOf(first.MoveToImage(t.Context(), "app", allFiles)))
		w.addImage("base", "3")
		wantOutdated("plain", "second")
		must(t, errors.Join(w.client.Images().Remove("app"), w.client.Images().Remove("base")))
		wantOutdated()

		// The waxvm command gives each version of a source a name of its own, and removes the last.
		const source = "dockerfile-1f3a09c2-"
		w.addImage(source+"000000000001", "4")
		w.create("built", host.Spec{Image: source + "000000000001"})
		must(t, w.client.Images().Remove(source+"000000000001"))
		wantOutdated()
		w.addImage(source+"000000000002", "5")
		wantOutdated("built")
	})
}
