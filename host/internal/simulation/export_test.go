//go:build linux

package simulation

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/engine"
)

func (w *world) export(s *host.Session, options host.ExportOptions) []byte {
	w.t.Helper()
	var stream bytes.Buffer
	must(w.t, s.Export(w.t.Context(), &stream, options))
	return stream.Bytes()
}

func (w *world) importAs(name string, stream []byte) error {
	return errorOf(w.client.Import(w.t.Context(), name, bytes.NewReader(stream)))
}

func TestImportRestoresTheSpecTheDiskAndTheImage(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		ctx := t.Context()
		w.addImage("app", "contents")
		s := w.create("source", host.Spec{Image: "app", Labels: map[string]string{"a": "1"}})
		must(t, errors.Join(w.work(s, "file", 0).Run(), s.Sleep(ctx)))
		spec, whole, bare := w.info(s).Spec, w.export(s, host.ExportOptions{}), w.export(s, host.ExportOptions{WithoutImages: true})
		must(t, errors.Join(w.client.Remove(ctx, "source"), w.client.Images().Remove("app")))

		wantError(t, w.importAs("bare", bare), fs.ErrNotExist, `"app"`, "export with the images")
		moved, err := w.client.Import(ctx, "moved", iotest.DataErrReader(bytes.NewReader(whole)))
		must(t, err)
		w.wantState(moved, host.Asleep)
		wantEqual(t, "the spec", w.info(moved).Spec, spec)
		w.wantFiles(moved, "file")
		must(t, w.importAs("bare", bare))
	})
}

func TestExportRefusals(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		ctx, s := t.Context(), w.createAwake("box", host.Spec{})
		wantError(t, s.Export(ctx, io.Discard, host.ExportOptions{}), host.ErrLocked, "put it to sleep")
		must(t, s.Sleep(ctx))
		reader, closed := io.Pipe()
		reader.Close()
		wantError(t, s.Export(ctx, closed, host.ExportOptions{}), io.ErrClosedPipe)
		must(t, w.client.Remove(ctx, "box"))
		wantError(t, s.Export(ctx, io.Discard, host.ExportOptions{}), fs.ErrNotExist)
	})
}

func TestRefusedImportsLeaveNothing(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		digest := w.addImage("app", "contents")
		whole := w.export(w.create("source", host.Spec{Image: "app"}), host.ExportOptions{})
		wantError(t, w.importAs("source", whole), fs.ErrExist, "source")
		must(t, errors.Join(w.client.Remove(t.Context(), "source"), w.client.Images().Remove("app")))

		flipped, vast := slices.Clone(whole), slices.Clone(whole)
		flipped[len(flipped)-100] ^= 1
		sizeAt := bytes.LastIndex(vast, []byte(digest)) + len(digest) // an entry's size follows its name
		binary.LittleEndian.PutUint64(vast[sizeAt:], 1<<40)
		wantError(t, w.importAs("../x", whole), fs.ErrInvalid, "name")
		wantError(t, w.importAs("new", flipped), host.ErrDamaged, "checksum")
		wantError(t, w.importAs("new", whole[:len(whole)-1]), host.ErrDamaged, "cut short")
		wantError(t, w.importAs("new", vast), host.ErrDamaged, "at most")
		wantError(t, w.importAs("new", nil), fs.ErrInvalid, "not an export")
		wantError(t, w.importAs("new", bytes.Replace(whole, []byte("export 1"), []byte("export 2"), 1)), host.ErrNewerFormat, "upgrade")
		w.wantEntries("sessions")
		w.wantImages()
	})
}

func TestImportRefusesAMadeUpSpec(t *testing.T) {
	for field, value := range map[string]any{"from": strings.Repeat("a", 1<<20), "secrets": make([]struct{}, 1<<16)} {
		scenario(t, engine.Config{}, func(t *testing.T, w *world) {
			s := w.create("source", host.Spec{})
			w.rewrite("sessions/source/session.json", func(text []byte) []byte {
				var record map[string]any
				must(t, json.Unmarshal(text, &record))
				record[field] = value
				text, err := json.Marshal(record)
				must(t, err)
				return text
			})
			wantError(t, w.importAs("new", w.export(s, host.ExportOptions{})), host.ErrDamaged, "not one that waxvm writes")
			w.wantEntries("sessions", "source")
		})
	}
}

func TestStalledExportHoldsUpNothing(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		// The image comes before the disk, and is too large for the buffers. So the export stalls before it reads the disk.
		w.addImage("large", strings.Repeat("data", 4<<20))
		ctx, s := t.Context(), w.create("source", host.Spec{Image: "large"})
		want := w.export(s, host.ExportOptions{})
		stalled, pipe := io.Pipe()
		defer stalled.Close()
		go func() { pipe.CloseWithError(s.Export(ctx, pipe, host.ExportOptions{})) }()
		time.Sleep(settle)

		w.update(s, func(spec *host.Spec) { spec.CPUs = 2 })
		must(t, errorOf(s.Fork(ctx, diskOnly, "fork")))
		must(t, errors.Join(w.work(s, "later", 0).Run(), s.Sleep(ctx), w.client.Remove(ctx, "source")))
		if got, err := io.ReadAll(stalled); err != nil || !bytes.Equal(got, want) {
			t.Errorf("the export is not the session as it was at its start (%v)", err)
		}
	})
}
