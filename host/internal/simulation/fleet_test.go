//go:build linux

package simulation

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/engine"
	"github.com/waxvm/waxvm/host/internal/fleet"
)

var staysAwake, neverIdle = host.Spec{IdleTimeout: time.Hour}, host.Spec{IdleTimeout: -1}

// fleetScenario is scenario with three nodes.
func fleetScenario(t *testing.T, config engine.Config, test func(*testing.T, *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newFleetWorld(t, 1, config)) })
}

// split returns the machine that has a session, and the others.
func (w *world) split(s *host.Session) (owner *machine, others []*machine) {
	w.t.Helper()
	name := w.info(s).Node
	for _, m := range w.fleet.machines {
		if m.name == name {
			owner = m
		} else {
			others = append(others, m)
		}
	}
	if owner == nil {
		w.t.Fatalf("%s is on the node %q", s.Name(), name)
	}
	return owner, others
}

func (m *machine) restart() {
	m.stop()
	must(m.world.t, m.start())
}

// fillFleet wakes a session for each node, and returns one of them. Each node must have room for just one.
func (w *world) fillFleet() (last *host.Session) {
	for _, m := range w.fleet.machines {
		last = w.createAwake("filler-"+m.name, neverIdle)
	}
	return last
}

// cutOffBeforeRename starts a change, and cuts a machine off just before the change would replace a file.
// It returns once the machine has lost its locks. The rename is tried when the machine comes back.
func (w *world) cutOffBeforeRename(m *machine, path string, change func(context.Context) error) {
	w.interceptStorage(func(p *hostProcess, op fsOp) error {
		if op.name == "Rename" && op.path == path && !op.done && p.machine == m {
			m.setSilence(silence{volume: true, network: true})
		}
		return nil
	})
	wantError(w.t, change(within(w.t, 2*fleet.LeaseDuration+time.Second)), context.DeadlineExceeded)
	m.loseLocks()
}

func within(t *testing.T, limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	t.Cleanup(cancel)
	return ctx
}

func TestFleetNodeThatHasLostItsLocksKillsItsVMs(t *testing.T) {
	fleetScenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s := w.createAwake("a", staysAwake)
		must(t, withID(w.work(s, "before", 0)).Run())
		owner, others := w.split(s)
		old := owner.vms()[0]
		s = w.through(others[0].client(), s)

		owner.setSilence(silence{volume: true, network: true})
		time.Sleep(2 * fleet.LeaseDuration)
		wantError(t, s.Wake(t.Context()), host.ErrUnreachable, "the node "+owner.name+" has the session")
		owner.loseLocks()
		must(t, withID(w.work(s, "after", 0)).Run())
		owner.setSilence(silence{})
		time.Sleep(3 * time.Second)
		if old.life.Err() == nil {
			t.Error("the old VM is still running")
		}
		w.wantFiles(s, "before", "after")
	})
}

func TestFleetNodeThatComesBackCannotFinishAChange(t *testing.T) {
	fleetScenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s := w.createAwake("a", staysAwake)
		owner, others := w.split(s)
		stale := w.through(owner.client(), s)
		w.cutOffBeforeRename(owner, "sessions/a/session.json", func(ctx context.Context) error {
			return stale.Update(ctx, func(spec *host.Spec) { spec.Labels = map[string]string{"by": "the old owner"} })
		})
		s = w.through(others[0].client(), s)
		w.update(s, func(spec *host.Spec) { spec.Labels = map[string]string{"by": "the new owner"} })
		owner.setSilence(silence{})
		time.Sleep(2 * time.Minute)
		record, err := os.ReadFile(w.path("sessions/a/session.json"))
		if !strings.Contains(string(record), "the new owner") {
			t.Errorf("the record is %s (%v)", record, err)
		}
	})
}

func TestFleetWaitsForItsVolume(t *testing.T) {
	fleetScenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s := w.createAwake("a", staysAwake)
		call := withID(w.work(s, "during", time.Second))
		must(t, call.Start())
		for _, m := range w.fleet.machines {
			m.setSilence(silence{volume: true})
		}
		time.Sleep(15 * time.Second)
		wantError(t, errorOf(w.client.List(t.Context())), host.ErrUnreachable, "volume does not answer")
		waiting := inBackground(t.Context(), s.Wake)
		time.Sleep(5 * time.Second)
		for _, m := range w.fleet.machines {
			m.setSilence(silence{})
		}
		must(t, errors.Join(<-waiting, call.Wait()))
		w.wantBoots(1)
	})
}

func TestFleetEventsComeFromEveryNode(t *testing.T) {
	fleetScenario(t, engine.Config{MaxMemory: smallVM}, func(t *testing.T, w *world) {
		watcher := w.fleet.machines[0]
		events, err := watcher.client().Events(t.Context())
		must(t, err)
		next, stop := iter.Pull2(events)
		defer stop()
		for _, name := range []string{"a", "b", "c"} { // each fills a node
			w.createAwake(name, neverIdle)
			event, err, _ := next()
			must(t, err)
			wantEqual(t, "the next event", fmt.Sprint(event.Session, " ", event.Kind), name+" woke")
			p, _ := watcher.current()
			p.clients.cut()
		}
	})
}

func TestFleetRemovesASessionAtItsDeadlineWithoutItsNode(t *testing.T) {
	fleetScenario(t, engine.Config{}, func(t *testing.T, w *world) {
		w.create("a", host.Spec{Deadline: time.Now().Add(5 * time.Minute), RemoveAtDeadline: true})
		for _, m := range w.fleet.machines {
			m.kill()
			m.restart()
		}
		time.Sleep(5*time.Minute - time.Second)
		w.wantEntries("sessions", "a")
		time.Sleep(2 * time.Second)
		w.wantEntries("sessions")
	})
}
