//go:build linux

package simulation

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/engine"
	"github.com/waxvm/waxvm/host/internal/retry"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// wantAwakeFor checks that a session stays awake for so long from now, and then enters a state.
func (w *world) wantAwakeFor(s *host.Session, d time.Duration, then host.State) {
	w.t.Helper()
	time.Sleep(d - time.Nanosecond)
	w.wantState(s, host.Awake)
	time.Sleep(settle)
	w.wantState(s, then)
}

func TestIdleSessionSleepsOrPauses(t *testing.T) {
	for onIdle, event := range map[host.State]string{host.Asleep: "box slept: it was idle", host.Paused: "box paused: it was idle"} {
		scenario(t, engine.Config{}, func(t *testing.T, w *world) {
			s := w.createAwake("box", host.Spec{IdleTimeout: time.Minute, OnIdle: onIdle})
			w.wantAwakeFor(s, time.Minute, onIdle)
			w.wantEvents("box woke", event)
		})
	}
}

func TestIdleTimeoutStartsWhenTheLastCallEnds(t *testing.T) {
	for name, start := range map[string]func(*host.Cmd) error{"attached": (*host.Cmd).Start, "detached": (*host.Cmd).Detach} {
		t.Run(name, func(t *testing.T) {
			scenario(t, engine.Config{}, func(t *testing.T, w *world) {
				s := w.create("box", host.Spec{IdleTimeout: time.Minute})
				must(t, start(withID(w.work(s, "file", 150*time.Second))))
				w.wantAwakeFor(s, 150*time.Second+time.Minute, host.Asleep)
			})
		})
	}
}

func TestUpdateChangesTheIdleTimeoutAtOnce(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s := w.createAwake("box", host.Spec{IdleTimeout: -1})
		time.Sleep(10 * time.Minute)
		w.wantState(s, host.Awake)
		w.update(s, func(spec *host.Spec) { spec.IdleTimeout = time.Minute })
		time.Sleep(settle)
		w.wantState(s, host.Asleep)
	})
}

// A silentPort takes ten minutes to connect. It then takes messages, and sends none.
type silentPort struct {
	pb.UnimplementedPortServiceServer
}

func (silentPort) Dial(stream pb.PortService_DialServer) error {
	time.Sleep(10 * time.Minute)
	if err := stream.Send(&pb.DialResponse{}); err != nil {
		return err
	}
	for {
		if _, err := stream.Recv(); err != nil {
			return err
		}
	}
}

func TestOnlyTrafficOnAPortKeepsASessionAwake(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		w.setOnBoot(func(vm *fakeVM) { pb.RegisterPortServiceServer(vm.server, silentPort{}) })
		s := w.create("box", host.Spec{IdleTimeout: time.Minute})
		stream, err := pb.NewPortServiceClient(w.rawConn()).Dial(toSession(t.Context(), "box"))
		must(t, err)
		must(t, errorOf(stream.Recv())) // the wait for the connection keeps the session awake too
		for range 5 {
			time.Sleep(50 * time.Second)
			must(t, stream.Send(&pb.DialRequest{}))
		}
		w.wantAwakeFor(s, time.Minute, host.Asleep)
		wantError(t, errorOf(stream.Recv()), nil, "lost its connection")
		w.wantBoots(1)
	})
}

func TestMaxAwakeInterruptsARunningCall(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s := w.create("box", host.Spec{MaxAwake: time.Minute})
		began := time.Now()
		wantError(t, w.work(s, "file", time.Hour).Run(), host.ErrInterrupted)
		wantTook(t, "the call", began, time.Minute)
		time.Sleep(settle)
		w.wantEvents("box woke", "box slept: it had been awake for its limit of 1m0s")
	})
}

func TestUpdateLiftsMaxAwake(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s := w.createAwake("box", host.Spec{MaxAwake: time.Minute})
		w.update(s, func(spec *host.Spec) { spec.MaxAwake = 0 })
		must(t, w.work(s, "file", 2*time.Minute).Run())
	})
}

func TestSleepKillsAGuestThatHasHung(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s := w.create("box", host.Spec{})
		must(t, withID(w.work(s, "file", 0)).Run())
		w.runningVMs()[0].guest.hang()
		wantError(t, s.Sleep(t.Context()), nil, "did not shut down", "killed")
		wantEqual(t, "the number of VMs", len(w.runningVMs()), 0)
		w.wantFiles(s, "file")
	})
}

// The host reads a session's usage only when it adds the session to its registry.
func TestRegistryForgetsSessionsThatAreNotInUse(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		var opens atomic.Int32
		w.interceptStorage(func(_ *hostProcess, op fsOp) error {
			if op.path == "sessions/box/usage.json" && !op.changes {
				opens.Add(1)
			}
			return nil
		})
		wantRemembered := func(when string, want bool) {
			t.Helper()
			synctest.Wait()
			opens.Store(0)
			must(t, errorOf(w.client.List(t.Context())))
			wantEqual(t, "the session is remembered "+when, opens.Load() == 0, want)
		}
		s := w.create("box", host.Spec{})
		wantRemembered("when new", false)
		wantRemembered("after a listing", false)
		must(t, s.Wake(t.Context()))
		wantRemembered("while awake", true)
		must(t, s.Sleep(t.Context()))
		wantRemembered("while clients may reconnect", true)
		time.Sleep(retry.Limit)
		wantRemembered("after that", false)
	})
}
