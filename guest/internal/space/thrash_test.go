//go:build linux

package space

import (
	"fmt"
	"os"
	"testing"
)

const noSuchPID = 1 << 30

// The cgroups are plain directories. Victims are chosen, but never killed.
func TestWhatIsKilledForThrashing(t *testing.T) {
	const limit = 200 << 20
	// A sight is what the init finds at the end of an interval of thrashing.
	type sight struct{ used, pid int }
	var (
		hog    = sight{used: limit - 1<<20, pid: os.Getpid()}
		spread = sight{used: limit, pid: noSuchPID} // no process shows the call's memory
		free   = sight{used: 10 << 20, pid: noSuchPID}
	)
	g := &generation{cgroup: cgroup(t.TempDir()), reaper: &child{}}
	call, err := g.cgroup.create("call")
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		sights []sight
		want   victim
	}{
		"a hog":                        {[]sight{hog, hog, hog, hog}, victim{call: call, pid: hog.pid}},
		"many small processes":         {[]sight{spread, spread, spread, spread}, victim{call: call}},
		"a hog, and then small ones":   {[]sight{hog, hog, hog, spread, spread}, victim{call: call}},
		"too short a time":             {[]sight{hog, hog, hog}, victim{}},
		"a hog that is just ending":    {[]sight{hog, hog, hog, spread, free}, victim{}},
		"a hog that ended a while ago": {[]sight{hog, hog, free, free}, victim{}},
	} {
		var (
			run tally
			got victim
		)
		for _, s := range c.sights {
			for path, n := range map[string]int{
				g.cgroup.file("memory.max"): limit, g.cgroup.file("memory.current"): s.used,
				call.file("memory.current"): 64 << 10, call.file("cgroup.procs"): s.pid,
			} {
				if err := os.WriteFile(path, fmt.Appendln(nil, n), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			if v := g.chooseVictim(); run.strike(v) {
				got = v
				break
			}
		}
		if got != c.want {
			t.Errorf("%s: the victim is %+v, want %+v", name, got, c.want)
		}
	}
}

func TestKillForThrashingCountsForItsCall(t *testing.T) {
	g := &generation{cgroup: cgroup(t.TempDir())}
	hog, bystander := cgroup(g.cgroup.file("hog")), cgroup(g.cgroup.file("bystander"))
	g.sacrifice(victim{call: hog, pid: noSuchPID})
	for call, want := range map[cgroup]int64{hog: 1, bystander: 0} {
		p := &Process{in: g, cgroup: call, usage: call.openUsage()}
		if got := p.oomKills(); got != want {
			t.Errorf("%s counts %d kills, want %d", call, got, want)
		}
	}
}
