//go:build linux

package oom

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/waxvm/waxvm/guest/internal/cgroup"
)

const noSuchPID = 1 << 30

// The cgroups are plain directories. Victims are chosen, but never killed.
func TestWhatIsKilledForThrashing(t *testing.T) {
	const limit = 200 << 20
	// A sample is what the Killer finds at the end of an interval of thrashing.
	type sample struct{ used, pid int }
	var (
		hog    = sample{used: limit - 1<<20, pid: os.Getpid()}
		spread = sample{used: limit, pid: noSuchPID} // no process shows the call's memory
		free   = sample{used: 10 << 20, pid: noSuchPID}
	)
	k := &Killer{tenant: cgroup.Group(t.TempDir())}
	call, callErr := k.tenant.Create("call")
	turn, turnErr := call.Create("turn") // it has no controllers, so its memory is charged to the call
	if err := errors.Join(callErr, turnErr, os.WriteFile(k.tenant.File("cgroup.subtree_control"), []byte("memory pids\n"), 0o600)); err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		samples []sample
		want    victim
	}{
		"a hog":                        {[]sample{hog, hog, hog, hog}, victim{group: call, pid: hog.pid}},
		"many small processes":         {[]sample{spread, spread, spread, spread}, victim{group: call}},
		"a hog, and then small ones":   {[]sample{hog, hog, hog, spread, spread}, victim{group: call}},
		"too short a time":             {[]sample{hog, hog, hog}, victim{}},
		"a hog that is just ending":    {[]sample{hog, hog, hog, spread, free}, victim{}},
		"a hog that ended a while ago": {[]sample{hog, hog, free, free}, victim{}},
	} {
		var (
			run streak
			got victim
		)
		for _, s := range c.samples {
			for path, n := range map[string]int{
				k.tenant.File("memory.max"): limit, k.tenant.File("memory.current"): s.used,
				call.File("memory.current"): 64 << 10, turn.File("cgroup.procs"): s.pid,
			} {
				if err := os.WriteFile(path, fmt.Appendln(nil, n), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			if v := k.chooseVictim(); run.add(v) {
				got = v
				break
			}
		}
		if got != c.want {
			t.Errorf("%s: the victim is %+v, want %+v", name, got, c.want)
		}
	}
}

func TestKillIsRememberedForItsCgroup(t *testing.T) {
	k := &Killer{tenant: cgroup.Group(t.TempDir())}
	hog, bystander := k.tenant+"/hog", k.tenant+"/bystander"
	k.kill(victim{group: hog, pid: noSuchPID})
	for group, want := range map[cgroup.Group]bool{hog: true, bystander: false} {
		if got := k.Killed(group); got != want {
			t.Errorf("Killed(%s) = %t, want %t", group, got, want)
		}
	}
}
