//go:build linux

package simulation

import (
	"bytes"
	"errors"
	"io/fs"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/engine"
)

// replace removes a session, and makes a successor with the same name.
func (w *world) replace(name string) *host.Session {
	w.t.Helper()
	must(w.t, w.client.Remove(w.t.Context(), name))
	return w.create(name, host.Spec{})
}

func TestEverySessionHasItsOwnID(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		ctx, owners := t.Context(), map[string]string{"": "a session without one"}
		wantNewID := func(what string, s *host.Session) {
			id := w.info(s).ID
			if owner, taken := owners[id]; taken {
				t.Errorf("%s has the ID of %s", what, owner)
			}
			owners[id] = what
		}
		s := w.create("box", host.Spec{})
		wantNewID("the original", s)
		forks, err := s.Fork(ctx, diskOnly, "a", "b")
		must(t, errors.Join(err, s.Snapshot(ctx, "snap", diskOnly)))
		wantNewID("the first fork", forks[0])
		wantNewID("the second fork", forks[1])
		wantNewID("a session from a snapshot", w.create("c", host.Spec{From: "snap"}))
		wantNewID("another from that snapshot", w.create("d", host.Spec{From: "snap"}))
		imported, err := w.client.Import(ctx, "e", bytes.NewReader(w.export(s, host.ExportOptions{})))
		must(t, err)
		wantNewID("an import", imported)
		wantNewID("a successor", w.replace("box"))
	})
}

func TestIDOutlastsUpdatesAndRestarts(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s := w.createAwake("box", host.Spec{})
		id := w.info(s).ID
		w.update(s, func(spec *host.Spec) { *spec = host.Spec{CPUs: 2} })
		w.restartHost()
		must(t, s.Sleep(t.Context()))
		wantEqual(t, "the ID", w.info(s).ID, id)
	})
}

func TestCallNeverReachesASuccessor(t *testing.T) {
	for _, id := range []string{"", "id"} {
		scenario(t, engine.Config{}, func(t *testing.T, w *world) {
			flaky := w.flakyClient()
			call := w.work(w.through(flaky.Host, w.create("box", host.Spec{})), "file", time.Hour)
			call.ID = id
			must(t, call.Start())
			flaky.beforeRedial(func() { w.replace("box") })
			w.host().clients.cut()
			wantError(t, call.Wait(), nil, "removed")
			w.wantRuns("file", 1)
			w.wantBoots(1)
		})
	}
}

func TestUpdateNeverReachesASuccessor(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s := w.create("box", host.Spec{})
		err := s.Update(t.Context(), func(spec *host.Spec) {
			w.replace("box")
			spec.CPUs = 2
		})
		wantError(t, err, fs.ErrNotExist, "another has its name")
		wantEqual(t, "the successor's CPUs", w.info(s).Spec.CPUs, 1)
	})
}

func TestRetriedRemoveNeverReachesASuccessor(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		w.create("box", host.Spec{})
		flaky := w.flakyClient()
		flaky.loseAnswerOnce(func(int) bool { return !w.has("sessions/box") })
		flaky.beforeRedial(func() { w.create("box", host.Spec{}) })
		must(t, flaky.Remove(t.Context(), "box"))
		w.wantEntries("sessions", "box")
	})
}
