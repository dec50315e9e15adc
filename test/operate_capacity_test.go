//go:build linux

package test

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
)

func TestCapacityGoesToWhoeverNeedsIt(t *testing.T) {
	t.Parallel()
	seen := newEvents()
	h := lastingHost(t, host.Config{MaxMemory: 2 * leastMemory, OnEvent: seen.hook})
	sessions := map[string]*host.Session{}
	for _, name := range []string{"older", "newer", "third"} {
		sessions[name] = createNamed(t, h, name, host.Spec{Memory: leastMemory})
	}
	older, newer, third := sessions["older"], sessions["newer"], sessions["third"]
	wantKind(t, createNamed(t, h, "huge", host.Spec{}).Wake(testContext(t)), host.ErrNoCapacity, "512M", "256M")
	seen.wantNext(t, "huge", host.SessionWakeFailed, "512M")

	for _, name := range []string{"older", "newer", "third"} {
		expect(t, sessions[name], "echo ok", "ok\n")
		if name == "third" {
			seen.wantNext(t, "older", host.SessionSlept, "another needed its memory")
		}
		seen.wantNext(t, name, host.SessionWoke, "used")
	}

	// Neither an attached call nor a detached one gives way.
	must(t, withID(t, newer, "exec sleep 600").Detach())
	attached := script(t, third, "exec sleep 600")
	must(t, attached.Start())
	for _, id := range []string{"", "hurried"} {
		// The refusal comes shortly before the deadline, and on a busy machine can lose to that.
		err := context.DeadlineExceeded
		for limit := 3 * time.Second; errors.Is(err, context.DeadlineExceeded) && limit < patience/8; limit *= 2 {
			ctx, cancel := context.WithTimeout(t.Context(), limit)
			cmd := older.Command(ctx, "true")
			cmd.ID = id
			err = cmd.Run()
			cancel()
		}
		wantKind(t, err, host.ErrNoCapacity, "full")
	}
	pollUntil(t, "the queue is empty", func() bool { return loadOf(t, h).Queued == 0 })

	// The first in line can't fit while one is busy, and so holds up neither the second nor an update.
	large, woke := sessionNamed(t, h, "huge"), make(chan error, 2)
	updateSpec(t, large, func(spec *host.Spec) { spec.Memory = 2 * leastMemory })
	waiting, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	go func() { woke <- large.Wake(waiting) }()
	pollUntil(t, "one waits", func() bool { return loadOf(t, h).Queued == 1 })
	updateSpec(t, large, func(spec *host.Spec) { spec.Labels["still"] = "waiting" })
	go func() { woke <- older.Wake(t.Context()) }()
	pollUntil(t, "two wait", func() bool { return loadOf(t, h).Queued == 2 })
	if load := loadOf(t, h); load.Awake != 2 || load.AwakeMemory != 2*leastMemory {
		t.Errorf("the load is %+v", load)
	}
	must(t, attached.Kill())
	_ = attached.Wait()
	must(t, <-woke)
	seen.wantNext(t, "third", host.SessionSlept, "another needed its memory")
	wantState(t, newer, host.Awake)
	giveUp()
	wantKind(t, <-woke, context.Canceled)
}

// wakeCrowd has many sessions run a call at once, with no deadline, on a host with room for four.
func wakeCrowd(t *testing.T, size int) {
	var (
		h      *host.Host
		all    sync.WaitGroup
		failed = make([]error, size)
	)
	dir := lastingDir(t)
	h = lastingHost(t, host.Config{Dir: dir, MaxMemory: 4 * leastMemory, MaxBoots: 2, OnEvent: func(event host.SessionEvent) {
		if load, _ := h.Load(t.Context()); load.Awake > 4 || event.Kind != host.SessionWoke && event.Kind != host.SessionSlept {
			t.Errorf("%+v, with the load %+v", event, load)
		}
	}})
	var crowd []*host.Session
	for i := range size {
		crowd = append(crowd, createNamed(t, h, fmt.Sprint("s", i), host.Spec{Memory: leastMemory}))
	}
	for i, s := range crowd {
		all.Go(func() {
			if got, err := s.Command(t.Context(), "uname", "-n").Output(); string(got) != s.Name()+"\n" {
				failed[i] = fmt.Errorf("%s printed %q: %w", s.Name(), got, err)
			}
		})
	}
	all.Wait()
	must(t, errors.Join(failed...))
}

func TestCapacityServesACrowd(t *testing.T) {
	t.Parallel()
	wakeCrowd(t, 6)
}

func TestCapacityIsByDefaultWhatTheHostHas(t *testing.T) {
	t.Parallel()
	wantKind(t, newSession(t, theHost, host.Spec{Memory: 1 << 40}).Wake(testContext(t)), host.ErrNoCapacity, "1T", "raise that limit")
}

func TestTimeLimitsOfASpec(t *testing.T) {
	t.Parallel()
	s := newSession(t, theDaemon, host.Spec{Memory: leastMemory, IdleTimeout: -1, CallTimeout: 500 * time.Millisecond})
	service, patient := script(t, s, "exec sleep 600"), script(t, s, "exec sleep 600")
	service.Service, patient.Timeout = "lasting", -1
	must(t, errors.Join(service.Start(), patient.Start()))
	if r := try(t, script(t, s, "exec sleep 600")); r.Outcome != host.TimedOut {
		t.Errorf("a call without a timeout of its own ended with %+v", r.Result)
	}
	updateSpec(t, s, func(spec *host.Spec) { spec.CallTimeout = 0 })
	expect(t, s, "sleep 1; pgrep -cf '^sleep 600'", "2\n")

	updateSpec(t, s, func(spec *host.Spec) { spec.MaxAwake = time.Second })
	wantEnding(t, patient, patient.Wait(), ending{host.Interrupted, -1, syscall.SIGTERM})
	updateSpec(t, s, func(spec *host.Spec) { spec.MaxAwake = 0 })
	must(t, service.Detach())
}

func TestGuestGivesMemoryBack(t *testing.T) {
	t.Parallel()
	s := newSession(t, theHost, host.Spec{})
	expect(t, s, "dd if=/dev/zero of=/dev/shm/hog bs=1M count=200 status=none", "")
	resident := func() (kib int64) {
		_, err := fmt.Sscanf(regexp.MustCompile(`VmRSS:.*`).FindString(readText(t, fmt.Sprintf("/proc/%d/status", vmOf(t, s).PID))), "VmRSS: %d", &kib)
		must(t, err)
		return kib << 10
	}
	full := resident()
	must(t, s.Remove(testContext(t), "/dev/shm/hog"))
	pollUntil(t, "the VMM shrinks", func() bool { return resident() < full-100<<20 })
}
