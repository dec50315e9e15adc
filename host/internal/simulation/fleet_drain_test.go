//go:build linux

package simulation

import (
	"errors"
	"fmt"
	"io"
	"os"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/engine"
)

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
	})
}

func TestFleetKeepsDrainedMemoryForANodeThatCanResumeIt(t *testing.T) {
	for _, returns := range []bool{true, false} {
		fleetScenario(t, engine.Config{}, func(t *testing.T, w *world) {
			s := w.createAwake("a", staysAwake)
			owner, others := w.split(s)
			for _, m := range others {
				m.platform.VMM = "another"
				m.restart()
			}
			s = w.through(others[0].client(), s)
			call := w.work(s, "long", 5*time.Minute) // its reader gives the paused session to a node that can't resume it
			must(t, call.Start())
			must(t, owner.client().Drain(t.Context()))
			time.Sleep(time.Minute)
			w.wantState(s, host.Paused)
			if returns {
				owner.restart()
				must(t, call.Wait())
			} else {
				wantError(t, call.Wait(), host.ErrInterrupted)
				time.Sleep(settle)
				w.wantState(s, host.Awake)
			}
		})
	}
}

func TestFleetCarriesOnOnceItHasRoomAgain(t *testing.T) {
	for _, drains := range []bool{true, false} {
		fleetScenario(t, engine.Config{MaxMemory: smallVM}, func(t *testing.T, w *world) {
			s := w.fillFleet()
			owner, others := w.split(s)
			call := withID(w.work(w.through(others[0].client(), s), "short", time.Minute))
			must(t, call.Start())
			if drains {
				must(t, owner.client().Drain(within(t, time.Minute)))
			} else {
				owner.kill()
			}
			time.Sleep(10 * time.Minute) // meanwhile the reader keeps the session on a node that is full
			owner.restart()
			began := time.Now()
			if err := call.Wait(); drains {
				must(t, err)
			} else {
				wantError(t, err, host.ErrInterrupted)
			}
			if took := time.Since(began); took > 40*time.Second {
				t.Errorf("the call ended %v after the fleet had room", took)
			}
		})
	}
}

func TestFleetLeavesADrainedSessionPausedOnRequest(t *testing.T) {
	fleetScenario(t, engine.Config{MaxMemory: smallVM}, func(t *testing.T, w *world) {
		s := w.fillFleet()
		owner, _ := w.split(s)
		must(t, errors.Join(owner.client().Drain(t.Context()), s.Pause(t.Context())))
		owner.restart()
		time.Sleep(10 * time.Minute)
		w.wantState(s, host.Paused)
		w.wantEntries("drained")
	})
}

func TestFleetDrainOutlastsASilentVolume(t *testing.T) {
	fleetScenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s := w.createAwake("a", staysAwake)
		owner, _ := w.split(s)
		owner.setSilence(silence{volume: true})
		time.Sleep(15 * time.Second)
		time.AfterFunc(40*time.Second, func() { owner.setSilence(silence{}) })
		must(t, owner.client().Drain(t.Context()))
		w.wantState(s, host.Awake)
	})
}

func TestFleetDrainHandsOverASlowExport(t *testing.T) {
	fleetScenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s := w.create("a", host.Spec{})
		w.padDisk("a", 64<<20)
		export, pipe := io.Pipe()
		go func() { pipe.CloseWithError(s.Export(t.Context(), pipe, host.ExportOptions{})) }()
		time.Sleep(time.Second)
		owner, _ := w.split(s)
		draining := inBackground(within(t, 20*time.Second), owner.client().Drain)
		time.Sleep(time.Second)
		must(t, errors.Join(errorOf(s.Info(within(t, time.Second))), <-draining))
		must(t, errorOf(w.client.Import(t.Context(), "copy", export)))
	})
}

func TestFleetJudgesSavedMemoryByTheDiskAndNotItsTime(t *testing.T) {
	fleetScenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s, disk := w.createAwake("a", staysAwake), w.path("sessions/a/disk.img")
		must(t, errors.Join(s.Pause(t.Context()), os.Chtimes(disk, time.Now(), time.Now()), s.Wake(t.Context()), s.Pause(t.Context())))
		file, err := os.OpenFile(disk, os.O_WRONLY, 0)
		must(t, err)
		const timeOfLastCheck = 1024 + 0x40
		must(t, errors.Join(errorOf(file.WriteAt([]byte{1}, timeOfLastCheck)), file.Close(), s.Wake(t.Context())))
		w.wantEvents("a woke", "a paused", "a restored:", "a paused", "a restored_cold: the disk has changed")
	})
}
