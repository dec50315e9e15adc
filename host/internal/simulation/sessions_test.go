//go:build linux

package simulation

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/engine"
)

func TestHousekeepingNeverWakes(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		ctx, s := t.Context(), w.create("quiet", host.Spec{})
		w.update(s, func(spec *host.Spec) { spec.CPUs = 2 })
		must(t, errors.Join(s.Sleep(ctx), s.Pause(ctx), errorOf(s.Logs(ctx))))
		list, err := w.client.List(ctx)
		must(t, err)
		wantEqual(t, "the list", list, []host.Info{w.info(s)})
		w.wantState(s, host.Asleep)
		w.wantBoots(0)
	})
}

func TestInvalidCallWakesNothing(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s := w.create("box", host.Spec{})
		for says, spoil := range map[string]func(*host.Cmd){
			"no command":       func(c *host.Cmd) { c.Args = nil },
			"NUL":              func(c *host.Cmd) { c.Dir = "/a\x00b" },
			"NAME=value":       func(c *host.Cmd) { c.Env = []string{"HOME"} },
			"limit is 131071":  func(c *host.Cmd) { c.Args = append(c.Args, strings.Repeat("x", 128<<10)) },
			"limit of 1048576": func(c *host.Cmd) { c.Args = make([]string, 1<<20) },
		} {
			cmd := s.Command(t.Context(), "ls")
			spoil(cmd)
			wantError(t, cmd.Run(), fs.ErrInvalid, says)
			wantEqual(t, "the result", cmd.Result, nil)
		}
		w.wantBoots(0)
	})
}

func TestSessionWithoutItsDiskCanBeRemoved(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s := w.create("box", host.Spec{})
		must(t, os.Remove(w.path("sessions/box/disk.img")))
		must(t, w.client.Remove(t.Context(), "box"))
		w.wantEntries("sessions")
		wantError(t, s.Command(t.Context(), "ls").Run(), fs.ErrNotExist, "box")
	})
}

func TestBadSessionNames(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		ctx, h := t.Context(), w.client
		for _, name := range []string{"", "Upper", "-dash", "..", "a/b", "a b", "a\n", "\xff", strings.Repeat("a", 64)} {
			wantError(t, errorOf(h.Create(ctx, name, host.Spec{})), fs.ErrInvalid, fmt.Sprintf("%q", name))
			wantError(t, errorOf(h.Session(ctx, name)), fs.ErrInvalid)
			wantError(t, h.Remove(ctx, name), fs.ErrInvalid)
		}
		wantError(t, errorOf(h.Session(ctx, "nobody")), fs.ErrNotExist, "nobody")
		wantError(t, h.Remove(ctx, "nobody"), fs.ErrNotExist, "nobody")
		w.create("taken", host.Spec{})
		wantError(t, errorOf(h.Create(ctx, "taken", host.Spec{})), fs.ErrExist, "taken")
	})
}

func TestDamagedSessionHidesNoOther(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		ctx, h, s := t.Context(), w.client, w.create("bad", host.Spec{})
		w.create("good", host.Spec{})
		path := w.path("sessions/bad/session.json")
		for text, kind := range map[string]error{
			"":                                    host.ErrDamaged,
			"{}":                                  host.ErrDamaged,
			`{"format": 1, "ima`:                  host.ErrDamaged,
			`{"format": 4, "cpus": {"count": 1}}`: host.ErrNewerFormat,
		} {
			must(t, os.WriteFile(path, []byte(text), 0o600))
			wantError(t, errorOf(h.Session(ctx, "bad")), kind, path)
			wantError(t, s.Command(ctx, "ls").Run(), kind, path)
			wantError(t, s.Update(ctx, func(*host.Spec) {}), kind, path)
			list, err := h.List(ctx)
			if err != nil || len(list) != 2 || list[0].State != host.Damaged || list[1].State != host.Asleep {
				t.Fatalf("List gave %+v (%v), want one damaged session and one asleep", list, err)
			}
			wantError(t, list[0].Err, kind, path)
			now, _ := os.ReadFile(path)
			wantEqual(t, "the damaged record", string(now), text)
		}
		must(t, h.Remove(ctx, "bad"))
	})
}

func TestRecordMayHaveABOMAndCRLF(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s := w.create("box", host.Spec{})
		w.rewrite("sessions/box/session.json", func(text []byte) []byte {
			return append([]byte("\uFEFF"), bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))...)
		})
		w.wantState(s, host.Asleep)
	})
}

func (w *world) wantListed(labels map[string]string, want ...string) {
	w.t.Helper()
	list, err := w.client.ListByLabel(w.t.Context(), labels)
	must(w.t, err)
	var got []string
	for _, info := range list {
		must(w.t, info.Err)
		got = append(got, info.Name)
	}
	wantEqual(w.t, fmt.Sprint("the sessions with ", labels), got, want)
}

func TestListByLabelNeedsEveryLabel(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		w.create("a", host.Spec{Labels: map[string]string{"team": "red", "flag": ""}})
		w.create("b", host.Spec{Labels: map[string]string{"team": "red"}})
		w.create("c", host.Spec{Labels: map[string]string{"team": "blue"}})
		w.create("damaged", host.Spec{Labels: map[string]string{"team": "red"}})
		must(t, os.Truncate(w.path("sessions/damaged/session.json"), 0))
		w.wantListed(map[string]string{"team": "red"}, "a", "b")
		w.wantListed(map[string]string{"flag": ""}, "a")
		w.wantListed(map[string]string{"team": "blue", "flag": ""})
		wantError(t, errorOf(w.client.ListByLabel(t.Context(), map[string]string{"team": "\xff"})), fs.ErrInvalid, "UTF-8")
	})
}

func TestListSpansPages(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		wanted := map[string]string{"wanted": "yes"}
		w.create("a", host.Spec{Labels: wanted})
		w.create("b", host.Spec{})
		w.create("z", host.Spec{Labels: wanted})
		names := []string{"a", "b"}
		for i := range 998 { // "z" is alone on the third page, and nothing on the second has the label
			name := fmt.Sprintf("s%04d", i)
			names = append(names, name)
			must(t, os.Mkdir(w.path("sessions/"+name), 0o700))
			for _, file := range []string{"/session.json", "/disk.img"} {
				must(t, os.Link(w.path("sessions/b"+file), w.path("sessions/"+name+file)))
			}
		}
		w.wantListed(nil, append(names, "z")...)
		w.wantListed(wanted, "a", "z")
	})
}

func TestTruncatedDiskIsDamaged(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		ctx, h, s := t.Context(), w.client, w.create("cut", host.Spec{})
		must(t, s.Snapshot(ctx, "cut", diskOnly))
		const size = 64 << 20
		must(t, errors.Join(os.Truncate(w.path("sessions/cut/disk.img"), size), os.Truncate(w.path("snapshots/cut/disk.img"), size)))
		list, err := h.List(ctx)
		must(t, err)
		for _, err := range []error{
			list[0].Err,
			s.Wake(ctx),
			s.Export(ctx, io.Discard, host.ExportOptions{}),
			errorOf(s.Fork(ctx, diskOnly, "copy")),
			errorOf(h.Create(ctx, "copy", host.Spec{From: "cut"})),
		} {
			wantError(t, err, host.ErrDamaged, "cut short", "restore")
		}
		disk, err := os.Stat(w.path("sessions/cut/disk.img"))
		must(t, err)
		wantEqual(t, "the disk's size", disk.Size(), size)
	})
}
