//go:build linux

package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestCapacityGoesToWhoeverNeedsIt(t *testing.T) {
	t.Parallel()
	seen := newEvents()
	h := rig.OpenHost(t, host.Config{MaxMemory: 2 * rig.MinMemory, OnEvent: seen.hook})
	sessions := map[string]*host.Session{}
	for _, name := range []string{"older", "newer", "third"} {
		sessions[name] = rig.Create(t, h, name, host.Spec{Memory: rig.MinMemory})
	}
	older, newer, third := sessions["older"], sessions["newer"], sessions["third"]
	rig.WantKind(t, rig.Create(t, h, "huge", host.Spec{}).Wake(rig.Context(t)), host.ErrNoCapacity, "512M", "256M")
	seen.wantNext(t, "huge", host.SessionWakeFailed, "512M")

	for _, name := range []string{"older", "newer", "third"} {
		rig.WantOutput(t, sessions[name], "echo ok", "ok\n")
		if name == "third" {
			seen.wantNext(t, "older", host.SessionSlept, "another needed its memory")
		}
		seen.wantNext(t, name, host.SessionWoke, "used")
	}

	// A session with a running call is never evicted, whether the call is attached or detached.
	rig.Must(t, rig.ScriptWithID(t, newer, "exec sleep 600").Detach())
	attached := rig.Script(t, third, "exec sleep 600")
	rig.Must(t, attached.Start())
	for _, id := range []string{"", "hurried"} {
		// The refusal comes shortly before the deadline. On a busy machine the deadline can win, so the test tries longer ones.
		err := context.DeadlineExceeded
		for limit := 3 * time.Second; errors.Is(err, context.DeadlineExceeded) && limit < rig.Timeout/8; limit *= 2 {
			ctx, cancel := context.WithTimeout(t.Context(), limit)
			cmd := older.Command(ctx, "true")
			cmd.ID = id
			err = cmd.Run()
			cancel()
		}
		rig.WantKind(t, err, host.ErrNoCapacity, "full")
	}
	rig.PollUntil(t, "the queue is empty", func() bool { return rig.Load(t, h).Queued == 0 })

	// The first session in the queue can't fit while any other is busy. It must block neither the second nor an update.
	large, woke := rig.Session(t, h, "huge"), make(chan error, 2)
	rig.Update(t, large, func(spec *host.Spec) { spec.Memory = 2 * rig.MinMemory })
	waiting, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	go func() { woke <- large.Wake(waiting) }()
	rig.PollUntil(t, "one waits", func() bool { return rig.Load(t, h).Queued == 1 })
	rig.Update(t, large, func(spec *host.Spec) { spec.Labels["still"] = "waiting" })
	go func() { woke <- older.Wake(t.Context()) }()
	rig.PollUntil(t, "two wait", func() bool { return rig.Load(t, h).Queued == 2 })
	if load := rig.Load(t, h); load.Awake != 2 || load.AwakeMemory != 2*rig.MinMemory {
		t.Errorf("the load is %+v", load)
	}
	rig.Must(t, attached.Kill())
	_ = attached.Wait()
	rig.Must(t, <-woke)
	seen.wantNext(t, "third", host.SessionSlept, "another needed its memory")
	rig.WantState(t, newer, host.Awake)
	giveUp()
	rig.WantKind(t, <-woke, context.Canceled)
}

// wakeManyAtOnce runs a call in many sessions at once, with no deadline, on a host with memory for four.
func wakeManyAtOnce(t *testing.T, size int) {
	var (
		h      *host.Host
		all    sync.WaitGroup
		failed = make([]error, size)
	)
	dir := rig.StateDir(t)
	h = rig.OpenHost(t, host.Config{Dir: dir, MaxMemory: 4 * rig.MinMemory, MaxBoots: 2, OnEvent: func(event host.SessionEvent) {
		if load, _ := h.Load(t.Context()); load.Awake > 4 || event.Kind != host.SessionWoke && event.Kind != host.SessionSlept {
			t.Errorf("%+v, with the load %+v", event, load)
		}
	}})
	var crowd []*host.Session
	for i := range size {
		crowd = append(crowd, rig.Create(t, h, fmt.Sprint("s", i), host.Spec{Memory: rig.MinMemory}))
	}
	for i, s := range crowd {
		all.Go(func() {
			if got, err := s.Command(t.Context(), "uname", "-n").Output(); string(got) != s.Name()+"\n" {
				failed[i] = fmt.Errorf("%s printed %q: %w", s.Name(), got, err)
			}
		})
	}
	all.Wait()
	rig.Must(t, errors.Join(failed...))
}

func TestCapacityServesACrowd(t *testing.T) {
	t.Parallel()
	wakeManyAtOnce(t, 6)
}

func TestCapacityIsByDefaultWhatTheHostHas(t *testing.T) {
	t.Parallel()
	rig.WantKind(t, rig.NewSession(t, rig.SharedHost(t), host.Spec{Memory: 1 << 40}).Wake(rig.Context(t)), host.ErrNoCapacity, "1T", "raise that limit")
}

func TestTimeLimitsOfASpec(t *testing.T) {
	t.Parallel()
	s := rig.NewSession(t, rig.SharedDaemon(t), host.Spec{Memory: rig.MinMemory, IdleTimeout: -1, CallTimeout: 500 * time.Millisecond})
	service, unlimited := rig.Script(t, s, "exec sleep 600"), rig.Script(t, s, "exec sleep 600")
	service.Service, unlimited.Timeout = "lasting", -1
	rig.Must(t, errors.Join(service.Start(), unlimited.Start()))
	if r := rig.Try(t, rig.Script(t, s, "exec sleep 600")); r.Outcome != host.TimedOut {
		t.Errorf("a call without a timeout of its own ended with %+v", r.Result)
	}
	rig.Update(t, s, func(spec *host.Spec) { spec.CallTimeout = 0 })
	rig.WantOutput(t, s, "sleep 1; pgrep -cf '^sleep 600'", "2\n")

	rig.Update(t, s, func(spec *host.Spec) { spec.MaxAwake = time.Second })
	rig.WantEnding(t, unlimited, unlimited.Wait(), rig.Ending{Outcome: host.Interrupted, Code: -1, Signal: syscall.SIGTERM})
	rig.Update(t, s, func(spec *host.Spec) { spec.MaxAwake = 0 })
	rig.Must(t, service.Detach())
}

func TestGuestGivesMemoryBack(t *testing.T) {
	t.Parallel()
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{})
	rig.WantOutput(t, s, "dd if=/dev/zero of=/dev/shm/hog bs=1M count=200 status=none", "")
	resident := func() (kib int64) {
		_, err := fmt.Sscanf(regexp.MustCompile(`VmRSS:.*`).FindString(rig.ReadText(t, fmt.Sprintf("/proc/%d/status", rig.VM(t, s).PID))), "VmRSS: %d", &kib)
		rig.Must(t, err)
		return kib << 10
	}
	full := resident()
	rig.Must(t, s.Remove(rig.Context(t), "/dev/shm/hog"))
	rig.PollUntil(t, "the VMM shrinks", func() bool { return resident() < full-100<<20 })
}
