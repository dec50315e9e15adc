//go:build linux

package simulation

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/engine"
)

// The first step of a start says which kind of start it was.
const (
	savedFirst = "boot and save a blank VM"
	fromSaved  = "restore a blank VM"
	fromWarm   = "take a warm VM"
	fromBoot   = "launch the VM"
)

var saveBlanks = engine.Config{SaveBlanks: true}

// wantStart wakes a session, checks the kind of its start, and puts it to sleep again.
func (w *world) wantStart(s *host.Session, want string) {
	w.t.Helper()
	must(w.t, s.Wake(w.t.Context()))
	wantEqual(w.t, "the first step of "+s.Name(), w.info(s).Timings[0].Step, want)
	must(w.t, s.Sleep(w.t.Context()))
	time.Sleep(settle)
}

func TestEachProjectAndSizeHasItsOwnBlank(t *testing.T) {
	scenario(t, saveBlanks, func(t *testing.T, w *world) {
		w.wantStart(w.create("a", host.Spec{}), savedFirst)
		w.wantStart(w.create("b", host.Spec{}), fromSaved)
		w.wantStart(w.create("cpus", host.Spec{CPUs: 2}), savedFirst)
		w.wantStart(w.create("memory", host.Spec{Memory: 2 * smallVM}), savedFirst)
		other := w.createIn(w.tenant("other", host.Limits{}), "a", host.Spec{})
		w.wantStart(other, savedFirst)
		w.restartHost()
		w.wantStart(other, fromSaved)
		w.wantEntries("projects/other/blanks", fmt.Sprintf("1cpu-%dm-0tools", smallVM>>20))
		w.wantEntries("blank-vms")
	})
}

func TestOnlyTheBlanksInLatestUseAreKept(t *testing.T) {
	scenario(t, saveBlanks, func(t *testing.T, w *world) {
		favorite := w.create("favorite", host.Spec{})
		w.wantStart(favorite, savedFirst)
		for cpus := 2; cpus <= 12; cpus++ {
			w.wantStart(w.create(fmt.Sprint("s", cpus), host.Spec{CPUs: cpus}), savedFirst)
			w.wantStart(favorite, fromSaved)
		}
		kept, _ := filepath.Glob(w.path("blanks/*"))
		wantEqual(t, "the number of saved blank VMs", len(kept), 8)
		w.wantStart(w.create("old", host.Spec{CPUs: 2}), savedFirst)
	})
}

func TestBlankIsSavedAgainWhenTheKernelChanges(t *testing.T) {
	scenario(t, saveBlanks, func(_ *testing.T, w *world) {
		s := w.create("a", host.Spec{})
		w.wantStart(s, savedFirst)
		w.kernel = "newer"
		w.restartHost()
		w.wantStart(s, savedFirst)
		w.wantStart(s, fromSaved)
	})
}

func TestSessionsBootForAWhileAfterABlankFails(t *testing.T) {
	scenario(t, saveBlanks, func(t *testing.T, w *world) {
		s := w.create("a", host.Spec{})
		w.setOnBoot(func(vm *fakeVM) {
			if vm.describe().Boot.Blank {
				vm.kill()
			}
		})
		w.wantStart(s, fromBoot)
		if !strings.Contains(w.logText(), "could not start from a blank VM") {
			t.Error("the log does not say why the session booted")
		}
		w.setOnBoot(nil)
		w.wantStart(s, fromBoot)
		time.Sleep(10 * time.Minute)
		w.wantStart(s, savedFirst)
	})
}

func TestSessionsThatStartTogetherSaveOneBlank(t *testing.T) {
	scenario(t, saveBlanks, func(t *testing.T, w *world) {
		a, b := w.create("a", host.Spec{}), w.create("b", host.Spec{})
		first, second := inBackground(t.Context(), a.Wake), inBackground(t.Context(), b.Wake)
		must(t, <-first)
		must(t, <-second)
		w.wantBoots(3)
	})
}

func TestWarmVMsServeOnlyTheirProjectAndSize(t *testing.T) {
	scenario(t, engine.Config{Warm: 2}, func(t *testing.T, w *world) {
		time.Sleep(settle)
		wantEqual(t, "the load", w.load().Warm, 2)
		small := w.create("small", host.Spec{})
		w.wantStart(small, fromBoot)
		w.wantStart(small, fromWarm)
		other := w.createIn(w.tenant("other", host.Limits{}), "small", host.Spec{})
		w.wantStart(other, fromBoot)
		w.wantStart(small, fromWarm)
		w.wantStart(other, fromWarm)
		wantEqual(t, "the number of VMs", len(w.runningVMs()), 2)
		w.stopHost()
		wantEqual(t, "the number of VMs without a host", len(w.runningVMs()), 0)
		must(t, w.startHost())
	})
}

func TestWarmVMsYieldTheirMemoryAtOnce(t *testing.T) {
	scenario(t, engine.Config{Warm: 2, MaxMemory: 3 * smallVM}, func(t *testing.T, w *world) {
		w.wantStart(w.create("small", host.Spec{}), fromBoot)
		if load := w.load(); load.Warm != 2 || load.AwakeMemory != 0 {
			t.Errorf("the load is %+v, want two warm VMs that don't count", load)
		}
		large, began := w.create("large", host.Spec{Memory: 3 * smallVM}), time.Now()
		must(t, large.Wake(t.Context()))
		wantTook(t, "the wake", began, 0)
		time.Sleep(settle)
		wantEqual(t, "the number of warm VMs", w.load().Warm, 0)
	})
}

func TestNextHostKillsTheWarmVMsOfADeadOne(t *testing.T) {
	scenario(t, engine.Config{Warm: 1}, func(t *testing.T, w *world) {
		time.Sleep(settle)
		w.host().kill()
		w.stopHost()
		wantEqual(t, "the number of VMs that the dead host left", len(w.runningVMs()), 1)
		w.config.Warm = 0
		must(t, w.startHost())
		wantEqual(t, "the number of VMs", len(w.runningVMs()), 0)
		w.wantEntries("blank-vms")
	})
}

func TestSessionsBootIfNoCopyOfABlankWorks(t *testing.T) {
	scenario(t, saveBlanks, func(_ *testing.T, w *world) {
		s := w.create("a", host.Spec{})
		w.setOnBoot(func(vm *fakeVM) {
			if vm.guest.isStopped() {
				vm.guest.hang()
			}
		})
		w.wantStart(s, fromBoot)
		w.wantBoots(3)
		w.wantEntries("blanks")
		w.wantStart(s, fromBoot)
		w.wantBoots(4)
	})
}

func TestRemovedProjectKeepsNoWarmVM(t *testing.T) {
	scenario(t, engine.Config{Warm: 1}, func(t *testing.T, w *world) {
		time.Sleep(settle)
		tenant := w.tenant("other", host.Limits{})
		must(t, w.createIn(tenant, "a", host.Spec{}).Wake(t.Context()))
		must(t, tenant.Remove(t.Context(), "a"))
		must(t, w.client.RemoveProject(t.Context(), "other"))
		time.Sleep(settle)
		wantEqual(t, "the number of VMs", len(w.runningVMs()), 0)
	})
}
