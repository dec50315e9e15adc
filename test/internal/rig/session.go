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

// MinMemory is the least memory that a session may have.
const MinMemory = 128 << 20

// SmallMemory keeps a pause short on a VMM that saves all of the guest's memory.
const SmallMemory = 256 << 20

// WithMemory makes a snapshot or a fork include the guest's memory.
var WithMemory = host.SnapshotOptions{WithMemory: true}

var lastNumber atomic.Int64

// UniqueNumber returns a number that it has not returned before, for use in a name.
func UniqueNumber() int64 { return lastNumber.Add(1) }

// NewSession creates a session with a unique name, and removes it when the test ends. It logs the console if the test fails.
func NewSession(t testing.TB, h *host.Host, spec host.Spec) *host.Session {
	t.Helper()
	s := Create(t, h, fmt.Sprintf("test-%d", UniqueNumber()), spec)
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

// Create creates a session and does not remove it. It suits a host in a StateDir, whose cleanup does.
func Create(t testing.TB, h *host.Host, name string, spec host.Spec) *host.Session {
	t.Helper()
	if operator := Operator(h); operator != h && needsOperator(t, operator, spec) {
		Create(t, operator, name, spec)
		return Session(t, h, name)
	}
	s, err := h.Create(Context(t), name, spec)
	Must(t, err)
	return s
}

// needsOperator reports whether a spec, or the snapshot that it names, leads to an Upstream. A key can't make such a session.
func needsOperator(t testing.TB, operator *host.Host, spec host.Spec) bool {
	t.Helper()
	if spec.From != "" {
		snapshot, err := operator.Snapshot(Context(t), spec.From)
		Must(t, err)
		spec = snapshot.Spec
	}
	return len(spec.ConnectTo) > 0
}

// Session returns an existing session.
func Session(t testing.TB, h *host.Host, name string) *host.Session {
	t.Helper()
	s, err := h.Session(Context(t), name)
	Must(t, err)
	return s
}

// Info returns a session's Info.
func Info(t *testing.T, s *host.Session) host.Info {
	t.Helper()
	info, err := s.Info(Context(t))
	Must(t, err)
	return info
}

// VM returns the VM of a session that is awake. In remote mode it asks as the operator, since a key is not told the PID.
func VM(t *testing.T, s *host.Session) host.VM {
	t.Helper()
	s = AsOperator(t, s)
	vm := Info(t, s).VM
	if vm == nil {
		t.Fatal("the session has no VM")
	}
	return *vm
}

// WantSameVM checks that a session still runs in the VM that it had before.
func WantSameVM(t *testing.T, s *host.Session, before host.VM) {
	t.Helper()
	if now := VM(t, s); now != before {
		t.Errorf("the VM was %v, and is %v", before, now)
	}
}

// Update changes a session's spec.
func Update(t *testing.T, s *host.Session, change func(*host.Spec)) {
	t.Helper()
	Must(t, s.Update(Context(t), change))
}

// SetIdleTimeout changes a session's idle timeout.
func SetIdleTimeout(t *testing.T, s *host.Session, timeout time.Duration) {
	t.Helper()
	Update(t, s, func(spec *host.Spec) { spec.IdleTimeout = timeout })
}

// AwaitAsleep waits until a session is asleep.
func AwaitAsleep(t *testing.T, s *host.Session) {
	t.Helper()
	PollUntil(t, "the session sleeps", func() bool { return Info(t, s).State == host.Asleep })
}

// WantState checks a session's state.
func WantState(t *testing.T, s *host.Session, want host.State) {
	t.Helper()
	if got := Info(t, s).State; got != want {
		t.Fatalf("%s is %s, want %s", s.Name(), got, want)
	}
}

// Sleep puts a session to sleep, and checks that it shut down cleanly.
func Sleep(t *testing.T, s *host.Session) {
	t.Helper()
	if err := s.Sleep(Context(t)); err != nil {
		t.Error(err)
	}
	if info, err := s.Info(Context(t)); err != nil || info.State != host.Asleep {
		t.Errorf("after sleep it is %s: %v", info.State, err)
	}
}

// Pause pauses a session, and checks that its VMM has exited.
func Pause(t *testing.T, s *host.Session) {
	t.Helper()
	vmm := VMMProcess(t, s)
	Must(t, s.Pause(Context(t)))
	WantState(t, s, host.Paused)
	if !vmm.Exited() {
		t.Fatal("the VMM lives on")
	}
}

// Fork makes count copies of a session. Any that still exist are removed when the test ends.
func Fork(t *testing.T, h *host.Host, s *host.Session, options host.SnapshotOptions, count int) []*host.Session {
	t.Helper()
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprintf("copy-%d", UniqueNumber())
		t.Cleanup(func() { _ = h.Remove(context.Background(), names[i]) })
	}
	if operator := Operator(h); operator != h && needsOperator(t, operator, Info(t, s).Spec) {
		Must(t, ErrOf(AsOperator(t, s).Fork(Context(t), options, names...)))
		copies := make([]*host.Session, count)
		for i, name := range names {
			copies[i] = Session(t, h, name)
		}
		return copies
	}
	copies, err := s.Fork(Context(t), options, names...)
	Must(t, err)
	return copies
}

// WantClock checks that the Unix time that a guest has printed lies between since and now.
func WantClock(t *testing.T, printed string, since time.Time) {
	t.Helper()
	var seconds int64
	_, err := fmt.Sscan(printed, &seconds)
	Must(t, err)
	if seconds < since.Unix()-2 || seconds > time.Now().Unix()+2 {
		t.Errorf("the guest's clock says %v, and the host's went from %v to %v", time.Unix(seconds, 0), since, time.Now())
	}
}
