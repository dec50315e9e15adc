//go:build linux && fleet

package fleet

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

const printBootID = "cat /proc/sys/kernel/random/boot_id"

func TestSleepOnOneNodeAndWakeOnAnother(t *testing.T) {
	f := startFleet(t, 3)
	s := rig.Create(t, f.nodes[0].Host, "s", smallSpec)
	const script = "echo once >>/count; cat /count"
	rig.Output(t, rig.ScriptAs(t, s, "first", script))
	first := f.owner(s)
	for _, n := range f.nodes {
		listing, err := n.Command(rig.Context(t), "ls").Output()
		rig.Must(t, err)
		header, row, _ := strings.Cut(string(listing), "\n")
		if column := strings.Index(header, "NODE"); column < 0 || len(row) < column || strings.Fields(row[column:])[0] != first.Name {
			t.Errorf("on node %s, ls doesn't show the node %s:\n%s", n.Name, first.Name, listing)
		}
	}

	s = f.others(first)[0].session("s")
	rig.Sleep(t, s)
	first.drain()
	if info := rig.Info(t, s); info.Node != "" || info.State != host.Asleep {
		t.Errorf("the session is %s on node %q, want it asleep on none", info.State, info.Node)
	}
	if got := rig.Output(t, rig.ScriptAs(t, s, "first", script)); got != "once\n" {
		t.Errorf("the repeated call printed %q", got)
	}
	rig.WantGuestFile(t, s, "/count", "once\n")
	if f.owner(s) == first {
		t.Error("the session is on the node that has exited")
	}
}

func TestRacingWakesMakeOneVM(t *testing.T) {
	f := startFleet(t, 3)
	for round := range 5 {
		name := fmt.Sprint("s", round)
		s := rig.Create(t, f.nodes[round%3].Host, name, smallSpec)
		boots := make([][]byte, 4*len(f.nodes))
		var racing sync.WaitGroup
		for i := range boots {
			cmd := rig.Script(t, f.nodes[i%3].session(name), printBootID)
			racing.Go(func() {
				var err error
				if boots[i], err = cmd.Output(); err != nil {
					t.Error(err)
				}
			})
		}
		racing.Wait()
		want := rig.Output(t, rig.Script(t, s, printBootID))
		for _, boot := range boots {
			if string(boot) != want {
				t.Errorf("one call ran in the boot %q, and another in %q", boot, want)
			}
		}
		wakes := 0
		for _, n := range f.nodes {
			wakes += strings.Count(n.Log(), "msg=woke session="+name+" ")
		}
		if load := rig.Load(t, f.nodes[0].Host); wakes != 1 || load.Awake != 1 {
			t.Fatalf("the nodes have logged %d wakes, and have %d VMs", wakes, load.Awake)
		}
		rig.Must(t, f.nodes[1].Remove(rig.Context(t), name))
	}
}

func TestSessionWorksThroughEveryNode(t *testing.T) {
	f := startFleet(t, 3)
	ctx, upstream := rig.Context(t), rig.NewUpstream(t)
	spec := upstream.Spec
	spec.Memory, spec.Disk = rig.SmallMemory, smallSpec.Disk
	spec.Secrets[0].Value = "the-secret"
	rig.Must(t, rig.Create(t, f.nodes[0].Host, "s", spec).Wake(ctx))
	rig.StartCounter(t, f.nodes[0].session("s"))
	key := f.newKey("default")
	for i, n := range f.nodes {
		s := rig.Session(t, n.client(key), "s")
		rig.WantCount(t, s, i+1)
		cmd := rig.Script(t, s, "wc -c")
		cmd.Stdin = io.LimitReader(zeros{}, 3<<20)
		if got := rig.Output(t, cmd); got != "3145728\n" {
			t.Errorf("through node %s, the call read %q bytes", n.Name, got)
		}
		rig.Must(t, s.WriteFile(ctx, "/"+n.Name, []byte(n.Name), 0o644))
		rig.WantGuestFile(t, s, "/a", "a")
		rig.WantOutput(t, s, `curl -sS -H "Authorization: $TOKEN" https://`+rig.APIHost+"/auth", "the-secret\n")
		rig.Must(t, s.Pause(ctx))
	}

	a, b, c := f.nodes[0], f.nodes[1], f.nodes[2]
	rig.Must(t, a.session("s").Snapshot(ctx, "saved", rig.WithMemory))
	rig.WantCount(t, rig.Create(t, b.Host, "copy", host.Spec{From: "saved"}), 4)
	forks, err := c.session("copy").Fork(ctx, host.SnapshotOptions{}, "fork1", "fork2")
	rig.Must(t, err)
	for _, fork := range forks {
		rig.WantOutput(t, fork, "cat /a /b /c", "abc")
	}
	rig.Must(t, c.RemoveSnapshot(ctx, "saved"))
	for i, name := range []string{"s", "copy", "fork1", "fork2"} {
		rig.Must(t, f.nodes[i%3].Remove(ctx, name))
		rig.WantKind(t, rig.ErrOf(f.nodes[(i+1)%3].Session(ctx, name)), fs.ErrNotExist)
	}
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func TestDrainKeepsProcessesAndReaders(t *testing.T) {
	f := startFleet(t, 3)
	rig.StartCounter(t, rig.Create(t, f.nodes[0].Host, "s", smallSpec))
	first := f.owner(f.nodes[0].session("s"))
	s := f.others(first)[0].session("s")
	rig.WantCount(t, s, 1)
	cmd := rig.Script(t, s, `word=remembered; echo waiting; read reply; echo $word $reply`)
	input := rig.StdinPipe(t, cmd)
	output := rig.StartReading(t, cmd)
	rig.WantNext(t, output, "waiting\n")

	first.drain()
	if f.owner(s) == first {
		t.Fatal("the session is on the node that has exited")
	}
	rig.Must(t, rig.ErrOf(io.WriteString(input, "resumed\n")))
	rig.WantNext(t, output, "remembered resumed\n")
	rig.Must(t, input.Close())
	rig.Must(t, cmd.Wait())
	rig.WantCount(t, s, 2)

	// With no node left to resume it, the session stays paused for the next one.
	for _, n := range f.others(first) {
		n.drain()
	}
	first.start()
	s = first.session("s")
	rig.PollUntil(t, "the session resumes unasked", func() bool { return rig.Info(t, s).State == host.Awake })
	rig.WantCount(t, s, 3)
}

func TestPlacementFollowsFreeMemory(t *testing.T) {
	f := startFleet(t, 3, "--max-memory", "200M")
	a := f.nodes[0]
	used := map[*node]bool{}
	var busy []*host.Cmd
	for i := range 3 {
		s := rig.Create(t, a.Host, fmt.Sprint("s", i), smallSpec)
		cmd := rig.Script(t, s, "echo started; sleep 1000")
		rig.WantNext(t, rig.StartReading(t, cmd), "started\n")
		used[f.owner(s)], busy = true, append(busy, cmd)
	}
	if len(used) != 3 {
		t.Fatalf("the three sessions are on %d nodes", len(used))
	}

	extra := rig.Create(t, a.Host, "extra", smallSpec)
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	rig.WantKind(t, extra.Wake(ctx), host.ErrNoCapacity, "every node is full")
	large := rig.Create(t, a.Host, "large", host.Spec{Memory: 512 << 20})
	rig.WantKind(t, large.Wake(rig.Context(t)), host.ErrNoCapacity, "the largest node allows 200M")

	freed := f.owner(a.session("s2"))
	rig.KillCall(t, busy[2])
	rig.Must(t, extra.Wake(rig.Context(t)))
	if got := f.owner(extra); got != freed {
		t.Errorf("the session woke on node %s, want node %s, which had an idle one", got.Name, freed.Name)
	}
	rig.WantState(t, a.session("s2"), host.Asleep)
	rig.KillCall(t, busy[0])
	rig.KillCall(t, busy[1])
}
