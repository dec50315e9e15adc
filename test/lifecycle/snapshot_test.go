//go:build linux

package lifecycle

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestSnapshotLeavesItsSourceRunning(t *testing.T) { snapshotRepeatedly(t, 2) }

func snapshotRepeatedly(t *testing.T, rounds int) {
	t.Parallel()
	spec := rig.NewUpstream(t).Spec
	spec.Memory = rig.SmallMemory
	s := rig.NewSession(t, rig.SharedDaemon(t), spec)
	stream := startFlood(t, s)
	for range rounds {
		rig.Must(t, s.Snapshot(rig.Context(t), s.Name(), rig.WithMemory))
		c := rig.NewSession(t, rig.SharedDaemon(t), host.Spec{From: s.Name()})
		rig.Must(t, rig.SharedDaemon(t).RemoveSnapshot(rig.Context(t), s.Name()))
		rig.WantOutput(t, c, "echo ok; "+rig.FetchHello, "ok\nhello\n")
		rig.VMMProcess(t, c).Kill()
		stream.wantMore()
	}
	rig.WantOutput(t, s, rig.FetchHello, "hello\n")
}

func wantSameFile(t *testing.T, a, b string) {
	t.Helper()
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	rig.Must(t, errors.Join(errA, errB))
	if !os.SameFile(first, second) {
		t.Errorf("%s and %s are two files, want one", a, b)
	}
}

func TestSnapshotCopiesAreTheirOwn(t *testing.T) {
	t.Parallel()
	dir, spec := rig.StateDir(t), rig.NewUpstream(t).Spec
	h := rig.OpenHost(t, host.Config{Dir: dir, Egress: fixture.Gateway()})
	spec.Memory, spec.Labels = rig.SmallMemory, map[string]string{"kind": "template"}
	parent := rig.Create(t, h, "parent", spec)
	rig.Must(t, parent.SetSecret(rig.Context(t), "TOKEN", "s3cret"))
	const once = "echo 0 >/root/v; echo ran >>/root/log; printf %s $TOKEN"
	first := rig.ScriptWithID(t, parent, once)
	inherited := rig.Output(t, first)
	rig.Must(t, parent.Snapshot(rig.Context(t), "warm", rig.WithMemory))
	rig.Output(t, rig.Script(t, parent, "echo P >/root/v"))

	var (
		copies []*host.Session
		seen   = []string{inherited}
	)
	for _, name := range []string{"a", "b"} {
		c := rig.Create(t, h, name, host.Spec{From: "warm", WithSecrets: true})
		rig.WantState(t, c, host.Paused)
		wantSameFile(t, rig.SessionPath(dir, name, "memory/ram"), dir+"/snapshots/warm/memory/ram")
		own := strings.Fields(rig.Output(t, rig.Script(t, c, "cat /proc/sys/kernel/random/uuid /run/waxvm/secrets/TOKEN; echo '' $TOKEN; uname -n; getent hosts 127.0.1.1")))
		if len(own) != 6 || own[1] != own[2] || own[3] != name || own[5] != name || slices.Contains(seen, own[0]) || slices.Contains(seen, own[1]) {
			t.Fatalf("%s has the random number, token and name %q, and the others %q", name, own, seen)
		}
		copies, seen = append(copies, c), append(seen, own[0], own[1])
	}
	rig.Must(t, h.RemoveSnapshot(rig.Context(t), "warm"))
	a, b := copies[0], copies[1]
	if got := rig.Info(t, a).Spec; got.From != "warm" || got.Memory != rig.SmallMemory || got.Labels["kind"] != "template" {
		t.Errorf("a copy has the spec %+v", got)
	}
	tryToken := func(s *host.Session, token, want string) {
		t.Helper()
		rig.WantOutput(t, s, "curl -sS -w '%{http_code}' -H 'Authorization: "+token+"' https://"+rig.APIHost+"/auth | grep -o -e s3cret -e 401$", want+"\n")
	}
	tryToken(a, seen[2], "s3cret")
	tryToken(a, inherited, "s3cret")
	tryToken(a, seen[4], "401")
	tryToken(parent, seen[2], "401")

	again := rig.ScriptAs(t, a, first.ID, once)
	if got := rig.Output(t, again); got != inherited {
		t.Errorf("a call from before the snapshot gave %q, want %q", got, inherited)
	}
	rig.Output(t, rig.Script(t, a, "echo A >/root/v"))
	for s, want := range map[*host.Session]string{parent: "P", a: "A", b: "0"} {
		rig.Must(t, s.Sleep(rig.Context(t)))
		rig.WantCleanDisk(t, rig.SessionPath(dir, s.Name(), "disk.img"))
		rig.WantOutput(t, s, "cat /root/v /root/log", want+"\nran\n")
	}
	tryToken(a, inherited, "401")
}

func TestSnapshotOfTheDiskAlone(t *testing.T) {
	t.Parallel()
	dir := rig.StateDir(t)
	h := rig.OpenHost(t, host.Config{Dir: dir})
	s := rig.Create(t, h, "source", host.Spec{Memory: rig.SmallMemory})
	writer := rig.ScriptWithID(t, s, "seq 1 1000 >/root/f; echo ready; i=0; while :; do i=$((i+1)); echo $i >/root/other-$((i%500)); done")
	rig.WantNext(t, rig.StartReading(t, writer), "ready\n")
	rig.WantOutput(t, s, `setsid -f python3 -Sc 'import os; os.splice(os.pipe()[0], os.open("/spliced", 65), 1)'
		until grep -qs '^`+fmt.Sprint(unix.SYS_SPLICE)+` ' /proc/$(pgrep -n python3)/syscall; do :; done`, "") // the process blocks in splice, as pv does
	rig.Must(t, s.Snapshot(rig.Context(t), "clean", host.SnapshotOptions{}))
	rig.WantCleanDisk(t, dir+"/snapshots/clean/disk.img")
	rig.Must(t, s.Kill(rig.Context(t), writer.ID))
	_ = writer.Wait()
	if writer.Result == nil || writer.Result.Outcome != host.Signaled {
		t.Errorf("the source's call ended with %+v", writer.Result)
	}
	rig.Must(t, s.Snapshot(rig.Context(t), "warm", rig.WithMemory))
	rig.Must(t, h.Remove(rig.Context(t), "source"))

	c := rig.Create(t, h, "copy", host.Spec{From: "clean", Disk: 11 << 30})
	rig.WantState(t, c, host.Asleep)
	if r := rig.Try(t, c.Attach(rig.Context(t), writer.ID)); r.Outcome != host.Interrupted {
		t.Errorf("the call that was running ended with %+v", r.Result)
	}
	rig.WantOutput(t, c, "cksum </root/f; uname -n", seqChecksum+"copy\n")
	rig.WantState(t, rig.Create(t, h, "larger", host.Spec{From: "warm", Memory: 2 * rig.SmallMemory}), host.Asleep)

	all, err := h.Snapshots(rig.Context(t))
	rig.Must(t, err)
	if len(all) != 2 || all[0].Name != "clean" || all[0].Session != "source" || all[0].Memory != 0 || all[1].Memory == 0 || all[0].Disk > 1<<30 {
		t.Errorf("the snapshots are %+v", all)
	}
	stored, err := rig.OpenImages(t, dir).List()
	rig.Must(t, err)
	if !slices.ContainsFunc(stored, func(image host.Image) bool { return slices.Contains(image.Users, "snapshot/clean") }) {
		t.Errorf("no image is kept for the snapshot: %+v", stored)
	}
}

// The file that fallocate makes takes over the blocks of the deleted file, which still hold its data.
func TestSnapshotLeavesOutDeletedDataInAllocatedBlocks(t *testing.T) {
	t.Parallel()
	dir := rig.StateDir(t)
	h := rig.OpenHost(t, host.Config{Dir: dir})
	s := rig.Create(t, h, "source", host.Spec{Memory: rig.SmallMemory, Disk: 256 << 20})
	rig.WantOutput(t, s, "yes $((6*7))SECRET | head -c 110M >/s; sync; rm /s; sync; fallocate -l 120M /f; echo kept 1<>/f", "")
	for name, options := range map[string]host.SnapshotOptions{"cold": {}, "warm": rig.WithMemory} {
		rig.Must(t, s.Snapshot(rig.Context(t), name, options))
		path := dir + "/snapshots/" + name + "/disk.img"
		rig.WantCleanDisk(t, path)
		disk, err := os.ReadFile(path)
		rig.Must(t, err)
		if count := bytes.Count(disk, []byte("42SECRET")); count > 0 {
			t.Errorf("the snapshot %s has %d deleted lines", name, count)
		}
	}
	c := rig.Create(t, h, "copy", host.Spec{From: "warm"})
	rig.WantOutput(t, c, `head -c 1M /f | tr -d '\0'`, "kept\n")
}

// The snapshot breaks the caller's stream while the caller is blocked in a write.
// The caller stays blocked for longer than the guest waits for a client to reconnect.
func TestSnapshotKeepsACallerThatIsNotReading(t *testing.T) {
	t.Parallel()
	h := rig.SharedDaemon(t)
	s := rig.NewSession(t, h, host.Spec{Memory: rig.SmallMemory})
	stream := startFlood(t, s)
	stream.wantMore()
	rig.Fork(t, h, s, rig.WithMemory, 1)
	rig.WantOutput(t, s, "sleep 12", "")
	stream.wantMore()
	stream.wantMore()
}
