//go:build linux

package space

import (
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// thrashing notes the calls that the init has killed for lack of memory.
//
// The kernel kills only when nothing at all can be reclaimed. Just short of that, it keeps evicting and
// reading back the code of the running programs, and the tenant can crawl for many minutes.
type thrashing struct {
	mu     sync.Mutex
	killed []cgroup // the last few
}

// A victim is what to kill for lack of memory. The zero victim is nothing.
type victim struct {
	call cgroup // or unit
	pid  int    // the one process to kill there, or 0 for all
}

// A tally follows a run of intervals in which the tenant has thrashed.
type tally struct {
	strikes int
	last    victim
}

// strike counts an interval, and reports whether it is time to kill the victim chosen at its end.
//
// Two choices in a row must agree. A process that is ending shows no memory while its call is still
// charged for it, so one choice alone can blame the rest of that call.
func (t *tally) strike(v victim) bool {
	const strikesOut = 4
	agreed := v == t.last
	t.strikes, t.last = t.strikes+1, v
	return agreed && t.strikes >= strikesOut
}

// watchMemory kills a victim whenever the tenant keeps thrashing. It sleeps unless the
// tenant is at its limit, and returns once the cgroup has been removed.
func (g *generation) watchMemory() {
	const (
		interval    = 500 * time.Millisecond
		minCache    = 8 << 20
		minRefaults = 64 // pages, in an interval
	)
	events, err := os.Open(g.cgroup.file("memory.events"))
	if err != nil {
		return
	}
	defer events.Close()
	for awaitChange(events) {
		var run tally
		for {
			before := g.cgroup.counter("memory.stat", "workingset_refault_file ")
			time.Sleep(interval)
			refaults := g.cgroup.counter("memory.stat", "workingset_refault_file ") - before
			cache := g.cgroup.counter("memory.stat", "active_file ") + g.cgroup.counter("memory.stat", "inactive_file ")
			if refaults < minRefaults || cache >= minCache {
				break
			}
			if v := g.chooseVictim(); run.strike(v) {
				g.sacrifice(v)
				break
			}
		}
	}
}

// awaitChange waits for a cgroup's file of events to change, and reports whether it can still be read.
func awaitChange(events *os.File) bool {
	raw, err := events.SyscallConn()
	if err != nil {
		return false
	}
	var first []byte
	return raw.Read(func(fd uintptr) bool {
		text := make([]byte, 256)
		if _, err = unix.Pread(int(fd), text, 0); first == nil {
			first = text
		}
		return err != nil || !slices.Equal(text, first)
	}) == nil && err == nil
}

// chooseVictim picks the call or unit that uses most: one process, as the kernel would, if that holds
// half of its memory, and otherwise all of them.
func (g *generation) chooseVictim() victim {
	var (
		largest cgroup
		most    int64
	)
	for _, call := range g.cgroup.tree() {
		if used := call.counter("memory.current", ""); used > most && g.expendable(call) {
			largest, most = call, used
		}
	}
	// This comes after the search, so that if the culprit has just ended, no bystander is taken for the largest.
	if largest == "" || !g.cgroup.atLimit() {
		return victim{}
	}
	for _, pid := range largest.pids() {
		if privateMemory(pid) > most/2 {
			return victim{call: largest, pid: pid}
		}
	}
	return victim{call: largest}
}

// sacrifice kills a victim, and notes it for the call's result.
func (g *generation) sacrifice(v victim) {
	if v.call == "" {
		return
	}
	used := v.call.counter("memory.current", "")
	g.thrashing.mu.Lock()
	g.thrashing.killed = append(g.thrashing.killed[max(0, len(g.thrashing.killed)-15):], v.call)
	g.thrashing.mu.Unlock()
	if v.pid != 0 {
		_ = unix.Kill(v.pid, unix.SIGKILL)
	} else {
		v.call.kill()
	}
	slog.Warn("the tenant is out of memory", "largest_call_bytes", used)
}

// atLimit reports whether the cgroup has next to no memory free.
func (c cgroup) atLimit() bool {
	const margin = 8 << 20
	return c.counter("memory.max", "")-c.counter("memory.current", "") < margin
}

// expendable reports whether a cgroup has processes of its own, and the tenant's PID 1 is not among them.
func (g *generation) expendable(c cgroup) bool {
	own, _ := readFile(c.file("cgroup.procs"))
	return len(own) > 0 && !slices.Contains(c.pids(), g.reaper.pid)
}

func privateMemory(pid int) int64 {
	var size, resident, shared int64
	statm, _ := readFile(fmt.Sprintf("/proc/%d/statm", pid))
	_, _ = fmt.Sscan(string(statm), &size, &resident, &shared) // one that has exited has none
	return (resident - shared) * int64(os.Getpagesize())
}

// oomKills counts a call's kills for lack of memory, by the kernel or by the init.
func (p *Process) oomKills() int64 {
	p.in.thrashing.mu.Lock()
	defer p.in.thrashing.mu.Unlock()
	kills := p.usage.events.counter("oom_kill ")
	if slices.Contains(p.in.thrashing.killed, p.cgroup) {
		kills++
	}
	return kills
}
