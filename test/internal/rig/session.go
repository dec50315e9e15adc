//go:build linux

package rig

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
)

const MinMemory = 128 << 20

// SmallMemory keeps saves short where the VMM writes all of it.
const SmallMemory = 256 << 20

var WithMemory = host.SnapshotOptions{WithMemory: true}

var lastNumber atomic.Int64

// UniqueNumber returns a number that it has not returned before, for use in a name.
func UniqueNumber() int64 { return lastNumber.Add(1) }

// NewSession returns a session of the test's own, and logs its console if the test fails.
func NewSession(t testing.TB, h *host.Host, spec host.Spec) *host.Session {
	t.Helper()
	s, err := h.Create(Context(t), fmt.Sprintf("test-%d", UniqueNumber()), spec)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if logs, err := s.Logs(context.Background()); t.Failed() && err == nil {
			t.Logf("console of %s:\n%s", s.Name(), logs.Console)
		}
		if err := h.Remove(context.Background(), s.Name()); err != nil {
			t.Error(err)
		}
	})
	return s
}

// Create makes a session in a StateDir.
func Create(t *testing.T, h *host.Host, name string, spec host.Spec) *host.Session {
	t.Helper()
	s, err := h.Create(Context(t), name, spec)
	Must(t, err)
	return s
}

func Session(t *testing.T, h *host.Host, name string) *host.Session {
	t.Helper()
	s, err := h.Session(Context(t), name)
	Must(t, err)
	return s
}

func Info(t *testing.T, s *host.Session) host.Info {
	t.Helper()
	info, err := s.Info(Context(t))
	Must(t, err)
	return info
}

func VM(t *testing.T, s *host.Session) host.VM {
	t.Helper()
	vm := Info(t, s).VM
	if vm == nil {
		t.Fatal("the session has no VM")
	}
	return *vm
}

func Update(t *testing.T, s *host.Session, change func(*host.Spec)) {
	t.Helper()
	Must(t, s.Update(Context(t), change))
}

func SetIdleTimeout(t *testing.T, s *host.Session, timeout time.Duration) {
	t.Helper()
	Must(t, s.Update(Context(t), func(spec *host.Spec) { spec.IdleTimeout = timeout }))
}

func AwaitAsleep(t *testing.T, s *host.Session) {
	t.Helper()
	PollUntil(t, "the session sleeps", func() bool { return Info(t, s).State == host.Asleep })
}

func WantState(t *testing.T, s *host.Session, want host.State) {
	t.Helper()
	if got := Info(t, s).State; got != want {
		t.Fatalf("%s is %s, want %s", s.Name(), got, want)
	}
}

// Sleep puts a session to sleep, which must be orderly.
func Sleep(t *testing.T, s *host.Session) {
	t.Helper()
	if err := s.Sleep(Context(t)); err != nil {
		t.Error(err)
	}
	if info, err := s.Info(Context(t)); err != nil || info.State != host.Asleep {
		t.Errorf("after sleep it is %s: %v", info.State, err)
	}
}

// Pause also sees that the VMM has gone.
func Pause(t *testing.T, s *host.Session) {
	t.Helper()
	vmm := VMMProcess(t, s)
	Must(t, s.Pause(Context(t)))
	WantState(t, s, host.Paused)
	if !vmm.Exited() {
		t.Fatal("the VMM lives on")
	}
}

// Fork returns copies that go when the test ends, unless they have before.
func Fork(t *testing.T, h *host.Host, s *host.Session, options host.SnapshotOptions, count int) []*host.Session {
	t.Helper()
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprintf("copy-%d", UniqueNumber())
		t.Cleanup(func() { _ = h.Remove(context.Background(), names[i]) })
	}
	copies, err := s.Fork(Context(t), options, names...)
	Must(t, err)
	return copies
}

// WantClock takes the seconds that a guest printed during a span of the host's time.
func WantClock(t *testing.T, printed string, since time.Time) {
	t.Helper()
	var seconds int64
	_, err := fmt.Sscan(printed, &seconds)
	if Must(t, err); seconds < since.Unix()-2 || seconds > time.Now().Unix()+2 {
		t.Errorf("the guest's clock says %v, and the host's went from %v to %v", time.Unix(seconds, 0), since, time.Now())
	}
}
