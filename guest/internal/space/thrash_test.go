//go:build linux

package space

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
)

// The cgroups are plain folders, and no process can have their pid.
func TestNoCallIsKilledOnceMemoryIsFree(t *testing.T) {
	const limit, noSuchPID = 200 << 20, 1 << 30
	for used, wantKilled := range map[int]bool{limit: true, limit - 1<<20: true, 10 << 20: false} {
		g := &generation{cgroup: cgroup(t.TempDir()), reaper: &child{}}
		write := func(path string, n int) error { return os.WriteFile(path, fmt.Appendln(nil, n), 0o600) }
		call, err := g.cgroup.create("call")
		if err := errors.Join(err,
			write(g.cgroup.file("memory.max"), limit), write(g.cgroup.file("memory.current"), used),
			write(call.file("memory.current"), 1<<20), write(call.file("cgroup.procs"), noSuchPID),
		); err != nil {
			t.Fatal(err)
		}
		g.killLargest()
		if killed := slices.Contains(g.thrashing.killed, call); killed != wantKilled {
			t.Errorf("with %d of %d bytes used, killing the call was %v, want %v", used, limit, killed, wantKilled)
		}
	}
}
