//go:build linux

package simulation

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/engine"
	"github.com/waxvm/waxvm/host/internal/fleet"
	"github.com/waxvm/waxvm/proto/protocol"
)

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

func TestFleetHasRoomBesideRequestsThatNeedNone(t *testing.T) {
	fleetScenario(t, engine.Config{MaxMemory: smallVM}, func(t *testing.T, w *world) {
		tenant := w.tenant("p", host.Limits{Memory: smallVM})
		must(t, w.createIn(tenant, "busy", neverIdle).Wake(t.Context()))
		for i := range 6 {
			inBackground(t.Context(), w.createIn(tenant, fmt.Sprint("queued", i), host.Spec{}).Wake) // it waits for the project's quota
			followed := w.createIn(tenant, fmt.Sprint("followed", i), host.Spec{})
			go followed.FollowActivity(t.Context())(func(string, error) bool { return true })
		}
		time.Sleep(5 * time.Second)
		must(t, w.create("other", host.Spec{}).Wake(within(t, 5*time.Second)))
	})
}

func TestFleetRemovesAKeyWhileASessionHoldsUpNewLimits(t *testing.T) {
	fleetScenario(t, engine.Config{MaxMemory: smallVM}, func(t *testing.T, w *world) {
		hash, _ := protocol.HashKey(w.newKey(host.Key{Name: "k", Project: protocol.DefaultProject}))
		s := w.create("s", host.Spec{})
		must(t, s.Snapshot(t.Context(), "saved", diskOnly))
		w.fillFleet()
		inBackground(t.Context(), func(ctx context.Context) error { return s.Restore(ctx, "saved") }) // it waits for memory, with the session's lock
		time.Sleep(time.Second)
		owner, others := w.split(s)
		operator := others[0].client()
		must(t, operator.UpdateProject(t.Context(), protocol.DefaultProject, func(l *host.Limits) { l.Sessions = 50 }))
		must(t, operator.RemoveKey(t.Context(), "k"))
		wantError(t, errorOf(owner.client().ActAs(hash, "client").List(t.Context())), host.ErrUnauthenticated)
	})
}

func TestFleetNodeThatComesBackCannotRestoreAKey(t *testing.T) {
	fleetScenario(t, engine.Config{}, func(t *testing.T, w *world) {
		hash, _ := protocol.HashKey(w.newKey(host.Key{Name: "k", Project: protocol.DefaultProject}))
		stale, other := w.fleet.machines[0], w.fleet.machines[1].client()
		w.cutOffBeforeRename(stale, "keys.json", func(ctx context.Context) error {
			return errorOf(stale.client().CreateKey(ctx, host.Key{Name: "new", Project: protocol.DefaultProject}))
		})
		must(t, other.RemoveKey(t.Context(), "k"))
		stale.setSilence(silence{})
		time.Sleep(2 * time.Minute)
		wantError(t, errorOf(other.ActAs(hash, "client").List(t.Context())), host.ErrUnauthenticated)
	})
}

func TestFleetUsesImagesWhileItLooksForAnImagesUsers(t *testing.T) {
	fleetScenario(t, engine.Config{}, func(t *testing.T, w *world) {
		ctx, images := t.Context(), w.client.Images()
		w.create("slow", host.Spec{})
		w.addImage("old", "contents")
		old, err := images.Get(ctx, "old")
		must(t, err)
		var looks atomic.Int32
		w.interceptStorage(func(_ *hostProcess, op fsOp) error {
			if op.path == "sessions/slow/session.json" && looks.Add(1) == 2 { // the look that follows the marking
				time.Sleep(40 * time.Second)
			}
			return nil
		})
		removing := inBackground(ctx, func(context.Context) error { return images.Remove("old") })
		time.Sleep(time.Second)

		// The image gains a user that the sweep will not see, and again has no name.
		began := time.Now()
		w.addImage("again", "contents")
		s := w.createAwake("user", host.Spec{Image: "again"})
		wantTook(t, "adding an image and booting it", began, 0)
		must(t, errors.Join(os.Remove(w.path("images/name-again")), <-removing, s.Sleep(ctx), s.Wake(ctx)))

		must(t, w.client.Remove(ctx, "user"))
		time.Sleep(2 * time.Minute)
		wantError(t, errorOf(images.Get(ctx, old.Digest)), fs.ErrNotExist)
	})
}
