//go:build linux

package lifecycle

import (
	"errors"
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestIdleSessionIsEvictedForAnother(t *testing.T) {
	t.Parallel()
	seen := newEvents()
	h := rig.OpenHost(t, host.Config{MaxMemory: rig.MinMemory, OnEvent: seen.hook})
	for _, name := range []string{"idle", "next"} {
		rig.WantOutput(t, rig.Create(t, h, name, host.Spec{Memory: rig.MinMemory}), "uname -n", name+"\n")
	}
	seen.wantNext(t, "idle", host.SessionWoke, "used")
	seen.wantNext(t, "idle", host.SessionSlept, "another needed its memory")
	seen.wantNext(t, "next", host.SessionWoke, "used")
}

func TestCapacityIsByDefaultWhatTheHostHas(t *testing.T) {
	t.Parallel()
	rig.WantKind(t, rig.NewSession(t, rig.SharedHost(t), host.Spec{Memory: 1 << 40}).Wake(rig.Context(t)), host.ErrNoCapacity, "1T", "raise that limit")
}

func TestSpecLimitsOnlyCallsWithoutATimeout(t *testing.T) {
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

	rig.Must(t, unlimited.Kill())
	rig.WantEnding(t, unlimited, unlimited.Wait(), rig.Killed)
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
