//go:build linux

package test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
)

func TestSnapshotLeavesItsSourceRunning(t *testing.T) { snapshotRepeatedly(t, 5) }

func snapshotRepeatedly(t *testing.T, rounds int) {
	t.Parallel()
	spec := newOutside(t).spec
	spec.Memory = smallMemory
	s := newSession(t, theDaemon, spec)
	stream := startFlood(t, s)
	for range rounds {
		must(t, s.Snapshot(testContext(t), s.Name(), withMemory))
		c := newSession(t, theDaemon, host.Spec{From: s.Name()})
		must(t, theDaemon.RemoveSnapshot(testContext(t), s.Name()))
		expect(t, c, "echo ok; "+sayHello, "ok\nhello\n")
		holdVMM(t, c).kill()
		stream.wantMore()
	}
	expect(t, s, sayHello, "hello\n")
}

func wantSameFile(t *testing.T, a, b string) {
	t.Helper()
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	if must(t, errors.Join(errA, errB)); !os.SameFile(first, second) {
		t.Errorf("%s and %s are two files, want one", a, b)
	}
}

func TestSnapshotCopiesAreTheirOwn(t *testing.T) {
	t.Parallel()
	dir, spec := lastingDir(t), newOutside(t).spec
	h := lastingHost(t, host.Config{Dir: dir, Egress: fixture.Gateway()})
	spec.Memory, spec.Labels = smallMemory, map[string]string{"kind": "template"}
	parent := createNamed(t, h, "parent", spec)
	must(t, parent.SetSecret(testContext(t), "TOKEN", "s3cret"))
	const once = "echo 0 >/root/v; echo ran >>/root/log; printf %s $TOKEN"
	first := withID(t, parent, once)
	inherited := output(t, first)
	must(t, parent.Snapshot(testContext(t), "warm", withMemory))
	output(t, script(t, parent, "echo P >/root/v"))

	var (
		copies []*host.Session
		seen   = []string{inherited}
	)
	for _, name := range strings.Fields("a b c d e f g h") {
		c := createNamed(t, h, name, host.Spec{From: "warm", WithSecrets: true})
		wantState(t, c, host.Paused)
		wantSameFile(t, sessionPath(dir, name, "memory/ram"), dir+"/snapshots/warm/memory/ram")
		own := strings.Fields(output(t, script(t, c, "cat /proc/sys/kernel/random/uuid /run/waxvm/secrets/TOKEN; echo '' $TOKEN; uname -n; getent hosts 127.0.1.1")))
		if len(own) != 6 || own[1] != own[2] || own[3] != name || own[5] != name || slices.Contains(seen, own[0]) || slices.Contains(seen, own[1]) {
			t.Fatalf("%s has the random number, token and name %q, and the others %q", name, own, seen)
		}
		copies, seen = append(copies, c), append(seen, own[0], own[1])
		if len(copies) > 2 {
			must(t, h.Remove(testContext(t), name))
		}
	}
	must(t, h.RemoveSnapshot(testContext(t), "warm"))
	a, b := copies[0], copies[1]
	if got := infoOf(t, a).Spec; got.From != "warm" || got.Memory != smallMemory || got.Labels["kind"] != "template" {
		t.Errorf("a copy has the spec %+v", got)
	}
	tryToken := func(s *host.Session, token, want string) {
		t.Helper()
		expect(t, s, "curl -sS -w '%{http_code}' -H 'Authorization: "+token+"' https://"+apiName+"/auth | grep -o -e s3cret -e 401$", want+"\n")
	}
	tryToken(a, seen[2], "s3cret")
	tryToken(a, inherited, "s3cret")
	tryToken(a, seen[4], "401")
	tryToken(parent, seen[2], "401")

	again := script(t, a, once)
	again.ID = first.ID
	if got := output(t, again); got != inherited {
		t.Errorf("a call from before the snapshot gave %q, want %q", got, inherited)
	}
	output(t, script(t, a, "echo A >/root/v"))
	for s, want := range map[*host.Session]string{parent: "P", a: "A", b: "0"} {
		must(t, s.Sleep(testContext(t)))
		wantCleanDisk(t, sessionPath(dir, s.Name(), "disk.img"))
		expect(t, s, "cat /root/v /root/log", want+"\nran\n")
	}
	tryToken(a, inherited, "401")
}

func TestSnapshotOfTheDiskAlone(t *testing.T) {
	t.Parallel()
	dir := lastingDir(t)
	h := lastingHost(t, host.Config{Dir: dir})
	s := createNamed(t, h, "source", host.Spec{Memory: smallMemory})
	writer := withID(t, s, "seq 1 1000 >/root/f; echo ready; i=0; while :; do i=$((i+1)); echo $i >/root/other-$((i%500)); done")
	wantNext(t, startReading(t, writer), "ready\n")
	expect(t, s, `setsid -f python3 -Sc 'import os; os.splice(os.pipe()[0], os.open("/spliced", 65), 1)'
		until grep -qs '^`+fmt.Sprint(unix.SYS_SPLICE)+` ' /proc/$(pgrep -n python3)/syscall; do :; done`, "") // it waits in splice, as pv does
	must(t, s.Snapshot(testContext(t), "clean", host.SnapshotOptions{}))
	wantCleanDisk(t, dir+"/snapshots/clean/disk.img")
	must(t, s.Kill(testContext(t), writer.ID))
	if _ = writer.Wait(); writer.Result == nil || writer.Result.Outcome != host.Signaled {
		t.Errorf("the source's call ended with %+v", writer.Result)
	}
	must(t, s.Snapshot(testContext(t), "warm", withMemory))
	must(t, h.Remove(testContext(t), "source"))

	c := createNamed(t, h, "copy", host.Spec{From: "clean", Disk: 11 << 30})
	wantState(t, c, host.Asleep)
	if r := try(t, c.Attach(testContext(t), writer.ID)); r.Outcome != host.Interrupted {
		t.Errorf("the call that was running ended with %+v", r.Result)
	}
	expect(t, c, "cksum </root/f; uname -n", seqChecksum+"copy\n")
	wantState(t, createNamed(t, h, "larger", host.Spec{From: "warm", Memory: 2 * smallMemory}), host.Asleep)

	all, err := h.Snapshots(testContext(t))
	if must(t, err); len(all) != 2 || all[0].Name != "clean" || all[0].Session != "source" || all[0].Memory != 0 || all[1].Memory == 0 || all[0].Disk > 1<<30 {
		t.Errorf("the snapshots are %+v", all)
	}
	stored, err := imagesIn(t, dir).List()
	if must(t, err); !slices.ContainsFunc(stored, func(image host.Image) bool { return slices.Contains(image.Users, "snapshot/clean") }) {
		t.Errorf("no image is kept for the snapshot: %+v", stored)
	}
}

func TestSnapshotRefusals(t *testing.T) {
	eachLasting(t, func(t *testing.T, h *host.Host, dir string) {
		ctx, s := testContext(t), createNamed(t, h, "source", host.Spec{})
		create := func(spec host.Spec) error { _, err := h.Create(ctx, "new", spec); return err }
		forkTo := func(names ...string) error { _, err := s.Fork(ctx, host.SnapshotOptions{}, names...); return err }
		must(t, s.Snapshot(ctx, "snap", host.SnapshotOptions{}))
		must(t, s.Snapshot(ctx, "broken", host.SnapshotOptions{}))
		must(t, os.Truncate(dir+"/snapshots/broken/session.json", 5))

		wantKind(t, s.Snapshot(ctx, "snap", withMemory), fs.ErrExist, "snap")
		wantKind(t, s.Snapshot(ctx, "../x", withMemory), fs.ErrInvalid, "snapshot name")
		wantKind(t, create(host.Spec{From: "nope"}), fs.ErrNotExist, "nope")
		wantKind(t, create(host.Spec{From: "../sessions/source"}), fs.ErrInvalid, "snapshot name")
		wantKind(t, create(host.Spec{From: "broken"}), host.ErrDamaged, "session.json")
		wantKind(t, create(host.Spec{From: "snap", Image: "tools"}), fs.ErrInvalid, "image")
		wantKind(t, create(host.Spec{From: "snap", Disk: 1 << 30}), fs.ErrInvalid, "shrink")
		wantKind(t, create(host.Spec{OnIdle: host.Awake}), fs.ErrInvalid, "asleep or paused")
		wantKind(t, s.Update(ctx, func(spec *host.Spec) { spec.From = "snap" }), fs.ErrInvalid, "new session")
		wantKind(t, forkTo("new", "source"), fs.ErrExist, "source")
		wantKind(t, forkTo("new", "new"), fs.ErrInvalid, "once")
		wantKind(t, forkTo(), fs.ErrInvalid, "1 to 64")
		wantKind(t, h.RemoveSnapshot(ctx, "nope"), fs.ErrNotExist, "nope")
		canceled, cancel := context.WithCancel(ctx)
		cancel()
		wantKind(t, s.Snapshot(canceled, "late", host.SnapshotOptions{}), context.Canceled)

		if all, err := h.Snapshots(ctx); err != nil || len(all) != 2 || all[0].Err == nil || all[1].Err != nil {
			t.Errorf("the snapshots are %+v, %v", all, err)
		}
		must(t, h.RemoveSnapshot(ctx, "broken"))
		if all, err := h.List(ctx); err != nil || len(all) != 1 || all[0].State != host.Asleep {
			t.Errorf("the sessions are %+v, %v", all, err)
		}
	})
}

func TestCLISnapshots(t *testing.T) {
	t.Parallel()
	c := newSessionCLI(t)
	c.ok("create", "dev", "--memory", "256M", "--on-idle", "pause", "--label", "a=1")
	c.ok("exec", "dev", "--", "sh", "-c", "echo kept >/dev/shm/f")
	c.ok("pause", "dev")
	c.ok("snapshot", "create", "dev", "warm", "--with-memory")
	c.ok("fork", "dev", "twin", "--with-memory")
	c.ok("create", "child", "--from", "warm", "--label", "b=2")
	for _, s := range cliJSON[[]cliSession](c, "ls", "--json") {
		if s.State != "paused" || s.Labels["a"] != "1" {
			t.Errorf("ls shows %+v", s)
		}
	}
	type snapshot struct {
		Name, Session string
		WithMemory    bool `json:"with_memory"`
	}
	if got := cliJSON[[]snapshot](c, "snapshot", "ls", "--json"); !slices.Equal(got, []snapshot{{"warm", "dev", true}}) {
		t.Errorf("snapshot ls shows %+v", got)
	}
	c.prints("kept\n", "run", "--from", "warm", "--", "cat", "/dev/shm/f")
	c.ok("snapshot", "rm", "warm")
	c.prints("kept\n", "exec", "child", "--", "cat", "/dev/shm/f")
	must(t, os.Remove(sessionPath(c.dir, "twin", "memory/ram")))
	if got := c.run("exec", "twin", "--", "ls", "/dev/shm"); got.status != 0 || got.stdout != "" || !strings.Contains(got.stderr, "without its saved memory") {
		t.Errorf("a session that has lost its memory gave %+v", got)
	}
}

// The caller is stuck in a write when the snapshot breaks its stream, for longer than the guest waits for a client.
func TestSnapshotKeepsACallerThatIsNotReading(t *testing.T) {
	t.Parallel()
	eachHost(t, func(t *testing.T, h *host.Host) {
		s := newSession(t, h, host.Spec{Memory: smallMemory})
		stream := startFlood(t, s)
		stream.wantMore()
		fork(t, h, s, withMemory, 1)
		expect(t, s, "sleep 12", "")
		stream.wantMore()
		stream.wantMore()
	})
}
