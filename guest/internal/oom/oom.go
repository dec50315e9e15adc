//go:build linux

// Package oom kills the largest user of memory when the tenant is thrashing.
//
// The kernel's OOM killer acts only when nothing at all can be reclaimed. Just short of that point, the
// kernel keeps evicting the code of running programs and reading it back, and the tenant can crawl for
// many minutes. A Killer detects that state and ends it within a few seconds.
package oom

import (
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/cgroup"
	"github.com/waxvm/waxvm/guest/internal/sysfile"
)

// A Killer watches the tenant's cgroup.
type Killer struct {
	tenant cgroup.Group
	pid1   int // the tenant's PID 1, whose cgroup is never chosen

	mu     sync.Mutex
	killed []cgroup.Group // where the last few victims were
}

// Watch starts a Killer, which runs until the tenant's cgroup is removed.
func Watch(tenant cgroup.Group, pid1 int) *Killer {
	k := &Killer{tenant: tenant, pid1: pid1}
	go k.watch()
	return k
}

// Killed reports whether the Killer has recently killed a process in the cgroup.
func (k *Killer) Killed(group cgroup.Group) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Contains(k.killed, group)
}

// A victim is what to kill. The zero value means nothing.
type victim struct {
	group cgroup.Group // of a call or a systemd unit
	pid   int          // the process to kill there, or 0 for all of them
}

// A streak counts consecutive intervals in which the tenant has thrashed.
type streak struct {
	length int
	last   victim
}

// add counts an interval that ended with v as the choice, and reports whether to kill v now.
//
// The last two choices must agree. An exiting process shows no memory while its cgroup is still charged
// for it, so a single choice could blame the other processes in that cgroup.
func (s *streak) add(v victim) bool {
	const minLength = 4
	agreed := v == s.last
	s.last = v
	s.length++
	return agreed && s.length >= minLength
}

// watch sleeps until the tenant reaches its memory limit, and then samples for as long as it thrashes.
func (k *Killer) watch() {
	events, err := os.Open(k.tenant.File("memory.events"))
	if err != nil {
		return
	}
	defer events.Close()
	for waitForChange(events) {
		var thrashing streak
		for k.thrashesForInterval() {
			if v := k.chooseVictim(); thrashing.add(v) {
				k.kill(v)
				break
			}
		}
	}
}

// thrashesForInterval sleeps for one interval. It reports whether the tenant had almost no page cache,
// and kept reading back pages that had been evicted.
func (k *Killer) thrashesForInterval() bool {
	const (
		interval    = 500 * time.Millisecond
		minCache    = 8 << 20
		minRefaults = 64 // pages per interval
	)
	stat := func(key string) int64 { return k.tenant.Counter("memory.stat", key+" ") }
	before := stat("workingset_refault_file")
	time.Sleep(interval)
	refaults := stat("workingset_refault_file") - before
	return refaults >= minRefaults && stat("active_file")+stat("inactive_file") < minCache
}

// waitForChange waits until a cgroup's events file changes. It returns false if the file can't be read.
func waitForChange(events *os.File) bool {
	raw, err := events.SyscallConn()
	if err != nil {
		return false
	}
	var first []byte
	var readErr error
	err = raw.Read(func(fd uintptr) bool {
		text := make([]byte, 256)
		_, readErr = unix.Pread(int(fd), text, 0)
		if first == nil {
			first = text
		}
		return readErr != nil || !slices.Equal(text, first)
	})
	return err == nil && readErr == nil
}

// chooseVictim picks the cgroup that uses the most memory. If one process holds over half of that memory,
// the victim is that process, as it would be for the kernel. Otherwise the victim is the whole cgroup.
func (k *Killer) chooseVictim() victim {
	var (
		largest cgroup.Group
		most    int64
	)
	for _, group := range k.tenant.Tree() {
		if used := group.Counter("memory.current", ""); used > most && k.mayKill(group) {
			largest, most = group, used
		}
	}
	// The limit is checked after the search. If the real culprit exited meanwhile, nothing else is blamed.
	if largest == "" || !k.atLimit() {
		return victim{}
	}
	for _, pid := range largest.PIDs() {
		if privateMemory(pid) > most/2 {
			return victim{group: largest, pid: pid}
		}
	}
	return victim{group: largest}
}

// kill kills a victim, and remembers its cgroup for Killed.
func (k *Killer) kill(v victim) {
	const remembered = 16
	if v.group == "" {
		return
	}
	used := v.group.Counter("memory.current", "")
	k.mu.Lock()
	k.killed = append(k.killed[max(0, len(k.killed)+1-remembered):], v.group)
	k.mu.Unlock()
	if v.pid != 0 {
		_ = unix.Kill(v.pid, unix.SIGKILL)
	} else {
		v.group.Kill()
	}
	slog.Warn("the tenant is out of memory", "largest_call_bytes", used)
}

// atLimit reports whether the tenant has almost no memory left.
func (k *Killer) atLimit() bool {
	const margin = 8 << 20
	return k.tenant.Counter("memory.max", "")-k.tenant.Counter("memory.current", "") < margin
}

// mayKill reports whether a cgroup has processes whose memory is charged to it and not to a child, and does
// not contain the tenant's PID 1.
func (k *Killer) mayKill(group cgroup.Group) bool {
	delegated, _ := sysfile.Read(group.File("cgroup.subtree_control"))
	if strings.Contains(string(delegated), "memory") {
		return false
	}
	pids := group.PIDs()
	return len(pids) > 0 && !slices.Contains(pids, k.pid1)
}

// privateMemory returns the resident memory that a process does not share, or zero if it has exited.
func privateMemory(pid int) int64 {
	var size, resident, shared int64
	statm, _ := sysfile.Read(fmt.Sprintf("/proc/%d/statm", pid))
	_, _ = fmt.Sscan(string(statm), &size, &resident, &shared)
	return (resident - shared) * int64(os.Getpagesize())
}
