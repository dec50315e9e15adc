//go:build linux

package simulation

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/engine"
	"github.com/waxvm/waxvm/host/internal/fleet"
	"github.com/waxvm/waxvm/proto/protocol"
)

var staysAwake = host.Spec{IdleTimeout: time.Hour}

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
		w.interceptStorage(func(p *hostProcess, op fsOp) error {
			if op.name == "Rename" && op.path == "sessions/a/session.json" && !op.done && p.machine == owner {
				owner.setSilence(silence{volume: true, network: true})
			}
			return nil
		})
		ctx, abandon := context.WithCancel(t.Context())
		stale := w.through(owner.client(), s)
		updating := inBackground(ctx, func(ctx context.Context) error {
			return stale.Update(ctx, func(spec *host.Spec) { spec.Labels = map[string]string{"by": "the old owner"} })
		})
		time.Sleep(2 * fleet.LeaseDuration)
		abandon()
		wantError(t, <-updating, context.Canceled)
		owner.loseLocks()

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

func TestFleetPrefersANodeThatCanResume(t *testing.T) {
	fleetScenario(t, engine.Config{MaxMemory: 8 * smallVM}, func(t *testing.T, w *world) {
		s := w.createAwake("a", staysAwake)
		first, others := w.split(s)
		alike, unlike := others[0], others[1]
		unlike.platform.VMM = "another"
		unlike.restart()
		for i := 0; len(alike.vms()) == 0 || len(unlike.vms()) > 0; i++ { // until the node that can't resume has more room
			other := w.createIn(alike.client(), fmt.Sprint("b", i), staysAwake)
			must(t, other.Wake(t.Context()))
			if owner, _ := w.split(other); owner != alike {
				must(t, w.client.Remove(t.Context(), other.Name()))
				time.Sleep(3 * time.Second)
			}
		}
		s = w.through(unlike.client(), s)
		call := w.work(s, "moved", time.Minute)
		must(t, call.Start())

		must(t, first.client().Drain(t.Context()))
		wantEqual(t, "the session's node", w.info(s).Node, alike.name)
		must(t, call.Wait())
		w.wantRuns("moved", 1)

		// A drain leaves the memory to a node that may yet come. Only a use of the session gives it up.
		must(t, alike.client().Drain(t.Context()))
		w.wantState(s, host.Paused)
		w.takeEvents()
		w.wantFiles(s, "moved")
		w.wantEvents("a restored_cold")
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
			w.createAwake(name, host.Spec{IdleTimeout: -1})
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

func TestFleetQuotaLooksAtNoSleepingSession(t *testing.T) {
	fleetScenario(t, engine.Config{}, func(t *testing.T, w *world) {
		for i := range 5 {
			w.create(fmt.Sprint("old", i), host.Spec{})
		}
		w.setLimits(protocol.DefaultProject, func(l *host.Limits) { l.Sessions = 7 })
		w.create("first", host.Spec{}) // which counts the others
		var looks atomic.Int32
		w.interceptStorage(func(_ *hostProcess, op fsOp) error {
			if op.path == "sessions" && op.name == "ReadDir" || strings.HasPrefix(op.path, "sessions/old") {
				looks.Add(1)
			}
			return nil
		})
		a, b, c := w.fleet.machines[0].client(), w.fleet.machines[1].client(), w.fleet.machines[2].client()
		w.createIn(a, "second", host.Spec{})
		wantError(t, errorOf(b.Create(t.Context(), "third", host.Spec{})), host.ErrExhausted, "7 of its 7 sessions")
		must(t, c.Remove(t.Context(), "first"))
		w.createIn(b, "third", host.Spec{})
		wantEqual(t, "the looks at other sessions", looks.Load(), 0)

		must(t, os.RemoveAll(w.path("sessions/old0")))
		time.Sleep(10 * time.Minute)
		w.createIn(a, "fourth", host.Spec{})
	})
}

// Whichever step of a create or of a removal a node dies at, the quota ends up counting just what exists.
func TestFleetQuotaSurvivesANode(t *testing.T) {
	for step := int32(1); !t.Failed(); step++ {
		died := false
		fleetScenario(t, engine.Config{}, func(t *testing.T, w *world) {
			w.setLimits(protocol.DefaultProject, func(l *host.Limits) { l.Sessions = 2 })
			victim, survivor := w.fleet.machines[0], w.fleet.machines[1].client()
			w.createIn(survivor, "old", host.Spec{})
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var changes atomic.Int32
			w.interceptStorage(func(p *hostProcess, op fsOp) error {
				if op.done && op.name == "Rename" && p.machine == victim && changes.Add(1) == step {
					cancel()
					victim.kill()
				}
				return nil
			})
			h := victim.client()
			died = errors.Join(errorOf(h.Create(ctx, "new", host.Spec{})), h.Remove(ctx, "old")) != nil
			time.Sleep(3 * fleet.LeaseDuration)

			for i := range 3 {
				if _, err := survivor.Create(t.Context(), fmt.Sprint("later", i), host.Spec{}); !errors.Is(err, host.ErrExhausted) {
					must(t, err)
				}
			}
			all, err := survivor.List(t.Context())
			must(t, err)
			wantEqual(t, fmt.Sprint("the sessions that fit after a death at step ", step), len(all), 2)
		})
		if !died {
			wantEqual(t, "a node died at several steps", step > 5, true)
			return
		}
	}
}

func TestFleetEvictsForAProjectOnAnotherNode(t *testing.T) {
	fleetScenario(t, engine.Config{MaxMemory: smallVM}, func(t *testing.T, w *world) {
		w.setLimits(protocol.DefaultProject, func(l *host.Limits) { l.Memory = 2 * smallVM })
		a, b, c := w.createAwake("a", staysAwake), w.createAwake("b", staysAwake), w.create("c", staysAwake)
		calls := []*host.Cmd{w.work(a, "a", time.Minute), w.work(b, "b", time.Minute)}
		must(t, errors.Join(calls[0].Start(), calls[1].Start()))
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		wantError(t, c.Wake(ctx), host.ErrNoCapacity, "the project has all its memory in use")

		must(t, errors.Join(c.Wake(t.Context()), calls[0].Wait(), calls[1].Wait()))
		time.Sleep(time.Minute)
		states := []host.State{w.info(a).State, w.info(b).State}
		slices.Sort(states)
		wantEqual(t, "the others' states", states, []host.State{host.Asleep, host.Awake})

		// A node that has died holds none of the quota.
		owner, others := w.split(c)
		owner.kill()
		d := w.createIn(others[0].client(), "d", host.Spec{IdleTimeout: -1})
		time.Sleep(3 * fleet.LeaseDuration)
		w.takeEvents()
		must(t, d.Wake(t.Context()))
		w.wantEvents("d woke")
	})
}

func TestFleetKeepsAProjectThatAnotherNodeIsFilling(t *testing.T) {
	fleetScenario(t, engine.Config{}, func(t *testing.T, w *world) {
		a, b := w.fleet.machines[0].client(), w.fleet.machines[1].client()
		must(t, a.CreateProject(t.Context(), "p", host.Limits{Sessions: -1, Disk: -1}))
		inProject, err := a.InProject(t.Context(), "p")
		must(t, err)
		var removal error
		w.interceptStorage(func(_ *hostProcess, op fsOp) error {
			if op.name == "Rename" && op.path == "projects/p/sessions/s" && !op.done {
				removal = b.RemoveProject(t.Context(), "p")
			}
			return nil
		})
		w.createIn(inProject, "s", host.Spec{})
		wantError(t, removal, host.ErrLocked, "being stored")
		must(t, errors.Join(inProject.Remove(t.Context(), "s"), b.RemoveProject(t.Context(), "p")))
		wantError(t, errorOf(inProject.List(t.Context())), fs.ErrNotExist)
	})
}
