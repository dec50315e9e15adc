//go:build linux

package checkpoints

import (
	"io"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestUndoBringsBackTheSystem(t *testing.T) {
	t.Parallel()
	upstream := rig.NewUpstream(t)
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Checkpoints: 5})
	service := rig.Script(t, s, "mkfifo /run/ask; exec cat /etc/version >/run/ask")
	service.Service = "version"
	runAs(t, s, "setup", "echo 1 >/etc/version")
	rig.Must(t, service.Start())

	runAs(t, s, "upgrade", "echo 2 >/etc/version")
	// The policy comes after the checkpoint, whose files therefore don't trust the gateway.
	rig.Update(t, s, func(spec *host.Spec) {
		upstream.Allow(spec)
		spec.Secrets = upstream.Spec.Secrets
	})
	bystander := rig.ScriptAs(t, s, "bystander", "echo waiting; exec sleep 1000")
	rig.WantNext(t, rig.StartReading(t, bystander), "waiting\n")
	runAs(t, s, "wreck", "rm -rf /usr /etc")
	if r := rig.Try(t, rig.Script(t, s, "true")); r.Outcome != host.NotStarted {
		t.Fatalf("a call in the wreck: %v", r.Result)
	}

	boot := rig.VM(t, s).PID
	undoAs(t, s, "back", "upgrade")
	if _ = bystander.Wait(); bystander.Result.Outcome != host.Interrupted || !strings.Contains(bystander.Result.Reason, "undo") {
		t.Errorf("a call that ran during an undo: %v", bystander.Result)
	}
	const askService = "timeout 60 sh -c 'until [ -p /run/ask ]; do :; done; cat /run/ask'"
	rig.WantOutput(t, s, askService+"; whoami; env -i curl -sS https://"+rig.APIHost+"/hello", "1\nroot\nhello\n")
	if rig.VM(t, s).PID != boot {
		t.Error("the undo has started another VM")
	}
	if replay := runAs(t, s, "upgrade", "echo 2 >/etc/version"); !replay.Undone {
		t.Errorf("the replay of a call that was undone: %+v", replay)
	}
	undoAs(t, s, "back", "upgrade") // a repeat
	rig.WantGuestFile(t, s, "/etc/version", "1\n")
	wantCalls(t, s, "setup:ck upgrade:cuk bystander:couk wreck:couk back:ck")

	rig.Pause(t, s)
	undoAs(t, s, "forward", "back")
	wantCalls(t, s, "setup:c upgrade:ck bystander:cok wreck:cok back:cuk forward:ck")
	rig.Sleep(t, s) // the wreck boots too
	undoAs(t, s, "mend", "wreck")
	rig.WantOutput(t, s, askService, "2\n")
	wantCalls(t, s, "setup:c upgrade:c bystander:couk wreck:couk back:cuk forward:cuk mend:ck")

	for _, taken := range []string{"setup", "back"} {
		rig.WantKind(t, rig.ErrOf(s.Undo(rig.Context(t), "wreck", host.UndoOptions{ID: taken})), host.ErrIDConflict)
	}
	rig.WantKind(t, rig.ScriptAs(t, s, "back", "true").Run(), host.ErrIDConflict)
	rig.WantKind(t, tryUndo(t, s, "version"), fs.ErrNotExist, "service")
}

func TestOnlyTheLastCheckpointsAreKept(t *testing.T) {
	t.Parallel()
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Checkpoints: 2})
	runAs(t, s, "marker", "cat /etc/passwd; ls -R /etc")
	rig.WantOutput(t, s, "echo 0 >/log", "")
	runAs(t, s, "a", "echo a >>/log")
	runAs(t, s, "b", "echo b >>/log")
	runAs(t, s, "read", "cat /log")
	wantCalls(t, s, "marker:k a:ck b:ck read:k")

	runAs(t, s, "c", "echo c >>/log")
	rig.Sleep(t, s)
	wantCalls(t, s, "marker: a:c b:ck read:k c:ck")
	for _, id := range []string{"marker", "a", "unknown"} {
		rig.WantKind(t, tryUndo(t, s, id), fs.ErrNotExist, id, `oldest`, `"b"`)
	}

	// A call that the VM's death cuts short can be undone too.
	crashed := rig.ScriptAs(t, s, "crashed", "echo crashed >>/log; sync /log; echo written; exec sleep 1000")
	output := rig.StartReading(t, crashed)
	rig.WantNext(t, output, "written\n")
	rig.VMMProcess(t, s).Kill()
	_, _ = io.Copy(io.Discard, output)
	_ = crashed.Wait()
	rig.WantGuestFile(t, s, "/log", "0\na\nb\nc\ncrashed\n")
	undoAs(t, s, "undo", "crashed")
	rig.WantGuestFile(t, s, "/log", "0\na\nb\nc\n")
	wantCalls(t, s, "marker: a:c b:c read: c:c crashed:cuk undo:ck")
}

func TestTurnsHaveCheckpoints(t *testing.T) {
	t.Parallel()
	const harness = `while read -r line; do echo "$2" | tee -a /modes; echo '{"type":"done","id":"'"$(echo "$line" | cut -d'"' -f4)"'"}'; done`
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Checkpoints: 5, Harness: []string{"sh", "-c", harness, "harness"}})
	wantMode := func(id, want string) {
		t.Helper()
		if got, err := rig.SendTurn(t, s, id, "hello"); got != want+"\n{exit status 0}" || err != nil {
			t.Errorf("turn %s gave %q and %v, want the mode %s", id, got, err, want)
		}
	}
	wantMode("one", "new")
	wantMode("two", "new")
	undoAs(t, s, "undo-two", "two")
	wantMode("three", "resume")
	rig.WantGuestFile(t, s, "/modes", "new\nresume\n")
	// Before its first turn, the harness had saved nothing to resume from.
	undoAs(t, s, "undo-one", "one")
	wantMode("four", "new")
	rig.WantGuestFile(t, s, "/modes", "new\n")

	// A harness that could not start is tried again at once.
	runAs(t, s, "break", "rm /bin/sh; kill -9 -1")
	rig.PollUntil(t, "the harness keeps failing", func() bool {
		return slices.ContainsFunc(rig.Info(t, s).Failures, func(f host.Failure) bool { return f.Count > 4 })
	})
	undoAs(t, s, "mend", "break")
	wantMode("five", "resume")
}
