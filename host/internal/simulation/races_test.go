//go:build linux

package simulation

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/engine"
)

// atEachMoment runs a race many times. The delays cover the time that the fakes take to start, save or stop a VM.
func atEachMoment(t *testing.T, race func(t *testing.T, w *world, delay time.Duration)) {
	for delay := time.Duration(0); delay < 70*time.Millisecond; delay += time.Millisecond + delay/3 {
		t.Run(delay.String(), func(t *testing.T) {
			scenario(t, engine.Config{}, func(t *testing.T, w *world) { race(t, w, delay) })
		})
	}
}

func TestConcurrentUsesShareOneBoot(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s := w.create("box", host.Spec{})
		var results []<-chan error
		for range 8 {
			results = append(results, inBackground(t.Context(), s.Wake))
		}
		for _, result := range results {
			must(t, <-result)
		}
		w.wantEvents("box woke")
		w.wantBoots(1)
	})
}

func TestCallRacesWithTheIdleTimeout(t *testing.T) {
	for _, onIdle := range []host.State{host.Asleep, host.Paused} {
		scenario(t, engine.Config{}, func(t *testing.T, w *world) {
			s := w.createAwake("box", host.Spec{IdleTimeout: time.Second, OnIdle: onIdle})
			var files []string
			for _, offset := range []int{-1000, -1, 0, 1, 100, 500, 1000, 3000, 10_000, 20_000, 40_000, 100_000} {
				for _, hasID := range []bool{false, true} {
					time.Sleep(time.Second + time.Duration(offset)*time.Microsecond)
					file := fmt.Sprint("file", len(files))
					cmd := w.work(s, file, 0)
					if hasID {
						cmd.ID = file
					}
					must(t, cmd.Run())
					w.wantRuns(file, 1)
					files = append(files, file)
				}
			}
			w.wantFiles(s, files...)
			if reclaims := len(w.takeEvents()) / 2; reclaims == 0 || reclaims == len(files) {
				t.Errorf("there was no race: the timeout won %d of %d times", reclaims, len(files))
			}
		})
	}
}

func TestCallRacesWithAPause(t *testing.T) {
	atEachMoment(t, func(t *testing.T, w *world, delay time.Duration) {
		s := w.createAwake("box", host.Spec{})
		paused := inBackground(t.Context(), s.Pause)
		synctest.Wait()
		time.Sleep(delay)
		must(t, errors.Join(w.work(s, "file", 0).Run(), <-paused))
		w.wantRuns("file", 1)
		w.wantEvents("box woke", "box paused", "box restored:")
	})
}

func TestPauseRacesWithAWake(t *testing.T) {
	atEachMoment(t, func(t *testing.T, w *world, delay time.Duration) {
		s := w.create("box", host.Spec{})
		woke := inBackground(t.Context(), s.Wake)
		synctest.Wait()
		time.Sleep(delay)
		must(t, errors.Join(s.Pause(t.Context()), <-woke, s.Wake(t.Context())))
		w.wantEvents("box woke", "box paused", "box restored:")
	})
}

func TestRemoveRacesWithEveryChange(t *testing.T) {
	type step = func(*host.Session, context.Context) error
	wake, pause, sleep := (*host.Session).Wake, (*host.Session).Pause, (*host.Session).Sleep
	for name, c := range map[string]struct {
		before []step
		racing step
	}{
		"boot":    {nil, wake},
		"pause":   {[]step{wake}, pause},
		"sleep":   {[]step{wake}, sleep},
		"restore": {[]step{wake, pause}, wake},
	} {
		t.Run(name, func(t *testing.T) {
			atEachMoment(t, func(t *testing.T, w *world, delay time.Duration) {
				s := w.create("box", host.Spec{})
				for _, do := range c.before {
					must(t, do(s, t.Context()))
				}
				raced := inBackground(t.Context(), func(ctx context.Context) error { return c.racing(s, ctx) })
				time.Sleep(delay)
				must(t, w.client.Remove(t.Context(), "box"))
				t.Logf("the other request gave %v", <-raced) // either side may win
				wantEqual(t, "the load", w.load(), host.Load{FreeDisk: 1 << 40})
				wantEqual(t, "the number of VMs", len(w.runningVMs()), 0)
				time.Sleep(settle)
				w.wantEntries("sessions")
				got := w.takeEvents()
				if !strings.HasPrefix(got[len(got)-1], "box removed") || strings.Contains(fmt.Sprint(got), "crashed") {
					t.Errorf("the events are %q, want the removal last, and no crash", got)
				}
			})
		})
	}
}

func TestRemoveEndsAQueuedWake(t *testing.T) {
	scenario(t, memoryFor(1), func(t *testing.T, w *world) {
		w.createAwake("resident", host.Spec{IdleTimeout: -1})
		woke := inBackground(t.Context(), w.create("queued", host.Spec{}).Wake)
		wantEqual(t, "the queue's length", w.load().Queued, 1)
		must(t, w.client.Remove(t.Context(), "queued"))
		wantError(t, <-woke, fs.ErrNotExist)
	})
}

func TestRemoveFinishesAfterItsCallerGivesUp(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		w.createAwake("box", host.Spec{})
		ctx, giveUp := context.WithCancel(t.Context())
		context.AfterFunc(w.runningVMs()[0].life, giveUp)
		wantError(t, w.client.Remove(ctx, "box"), context.Canceled)
		time.Sleep(settle)
		w.wantEntries("sessions")
		w.wantEvents("box woke", "box removed")
	})
}

func TestRemoveDuringAnAdoptionIsNoCrash(t *testing.T) {
	scenario(t, engine.Config{BootTimeout: -1}, func(t *testing.T, w *world) {
		w.createAwake("box", host.Spec{})
		w.runningVMs()[0].guest.hang()
		w.restartHost()
		must(t, w.client.Remove(t.Context(), "box"))
		w.wantEvents("box woke", "box removed")
	})
}

func TestUpdateRacesWithAnAdoption(t *testing.T) {
	atEachMoment(t, func(t *testing.T, w *world, delay time.Duration) {
		s := w.createAwake("box", host.Spec{})
		w.restartHost()
		time.Sleep(delay)
		w.update(w.through(w.localClient(), s), func(spec *host.Spec) { spec.CallTimeout = time.Hour })
		wantEqual(t, "the guest's call timeout", w.guestCallTimeout(), time.Hour)
		w.wantEvents("box woke", "box adopted")
	})
}

func (w *world) guestCallTimeout() time.Duration {
	guest := w.runningVMs()[0].guest
	guest.mu.Lock()
	defer guest.mu.Unlock()
	return guest.memory.CallTimeout
}

func TestVMDiesDuringAPause(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s := w.create("box", host.Spec{})
		must(t, withID(w.work(s, "flushed", 0)).Run())
		call := w.work(s, "never", time.Hour)
		must(t, call.Start())
		vm := w.runningVMs()[0]
		vm.guest.hang()
		time.AfterFunc(time.Second, vm.kill)
		wantError(t, s.Pause(t.Context()), nil)
		wantError(t, call.Wait(), host.ErrInterrupted)
		wantEqual(t, "there is saved memory", w.has("sessions/box/memory"), false)
		w.wantFiles(s, "flushed")
	})
}

// The causes that only a driver can detect are tested on real guests.
func TestUnusableMemoryMeansAColdBoot(t *testing.T) {
	const record = "sessions/box/memory/memory.json"
	for why, spoil := range map[string]func(*world){
		"memory.json is damaged": func(w *world) { w.rewrite(record, func(text []byte) []byte { return text[:10] }) },
		"CPU has changed": func(w *world) {
			w.rewrite(record, func(text []byte) []byte { return bytes.Replace(text, []byte(`"cpu": "`), []byte(`"cpu": "another`), 1) })
		},
		"disk has changed": func(w *world) { must(w.t, os.Chtimes(w.path("sessions/box/disk.img"), time.Now(), time.Now())) },
	} {
		t.Run(why, func(t *testing.T) {
			scenario(t, engine.Config{}, func(t *testing.T, w *world) {
				s := w.create("box", host.Spec{})
				must(t, errors.Join(w.work(s, "file", 0).Run(), s.Pause(t.Context())))
				spoil(w)
				w.wantFiles(s, "file")
				w.wantEvents("box woke", "box paused", "box restored_cold")
				if got := w.info(s).VM.ColdReason; !strings.Contains(got, why) {
					t.Errorf("the reason for the cold boot is %q", got)
				}
			})
		})
	}
}
