//go:build linux

package lifecycle

import (
	"bytes"
	"io/fs"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// stampedScript returns a call with an ID that runs a script, and then prints text that no second run would print.
func stampedScript(t *testing.T, s *host.Session, id, script string) *host.Cmd {
	cmd := s.Command(rig.Context(t), "sh", "-ec", script+"\ncat /proc/sys/kernel/random/uuid")
	cmd.ID = id
	return cmd
}

// wantReplay repeats a call, and checks that it has the output of its first run.
func wantReplay(t *testing.T, cmd *host.Cmd, printed string, undone bool) {
	t.Helper()
	if got := rig.Output(t, cmd); got != printed || cmd.Result.Undone != undone {
		t.Errorf("the replay of %s printed %q and is undone: %t; want %q and %t", cmd.ID, got, cmd.Result.Undone, printed, undone)
	}
}

func TestRestore(t *testing.T) {
	t.Parallel()
	testRestore(t, 0)
}

func testRestore(t *testing.T, checkpoints int) {
	dir := rig.StateDir(t)
	h := rig.OpenHost(t, host.Config{Dir: dir})
	addTreeTools(t, h)
	s := rig.Create(t, h, "box", host.Spec{Tools: treeTools, Disk: 1 << 30, Checkpoints: checkpoints})
	const early, late = "/trees/mix 1 60 /etc/apt", "/trees/mix 2 60 /etc/apt; rm /usr/bin/env"
	printedEarly, oldTree := rig.Output(t, stampedScript(t, s, "early", early)), listTree(t, s, "/etc/apt")
	rig.Must(t, s.Snapshot(rig.Context(t), "old", host.SnapshotOptions{WithCheckpoints: true}))
	printedLate, newTree := rig.Output(t, stampedScript(t, s, "late", late)), listTree(t, s, "/etc/apt")
	rig.Must(t, s.Snapshot(rig.Context(t), "new", host.SnapshotOptions{WithCheckpoints: true}))

	// Neither snapshot has heard of the service or of the running call.
	service := rig.Script(t, s, "mkfifo /run/fifo; echo started >/run/fifo; exec sleep 600")
	service.Service = "service"
	running := stampedScript(t, s, "running", "sleep 600")
	rig.Must(t, service.Detach())
	rig.Must(t, running.Detach())
	const readService = "until [ -p /run/fifo ]; do sleep 0.05; done; cat /run/fifo"
	rig.WantOutput(t, s, readService, "started\n")
	before := rig.Info(t, s)

	rig.WantKind(t, s.Restore(rig.Context(t), "none"), fs.ErrNotExist, "no snapshot none")
	rig.Must(t, s.Restore(rig.Context(t), "old"))
	if after := rig.Info(t, s); after.State != host.Awake || after.ID != before.ID || after.Usage.Awake <= before.Usage.Awake || after.Crash != "" {
		t.Errorf("the session was %+v, and is %+v", before, after)
	}
	rig.WantOutput(t, s, readService, "started\n")
	wantReplay(t, stampedScript(t, s, "early", early), printedEarly, false)
	wantReplay(t, stampedScript(t, s, "late", late), printedLate, true)
	if r := rig.Try(t, s.Attach(rig.Context(t), "running")); r.Outcome != host.Interrupted || !r.Undone {
		t.Errorf("the call that was running has %+v", r.Result)
	}
	wantTree(t, s, "/etc/apt", oldTree)
	rig.WantOutput(t, s, "env echo back", "back\n")
	if checkpoints > 0 {
		rig.WantKind(t, rig.ErrOf(s.Undo(rig.Context(t), "early", host.UndoOptions{})), fs.ErrNotExist)
		wantNewCallUndone(t, s)
	}

	rig.Pause(t, s)
	rig.Must(t, s.Restore(rig.Context(t), "new"))
	rig.WantState(t, s, host.Asleep)
	rig.WantCleanDisk(t, rig.SessionPath(dir, "box", "disk.img"))
	wantReplay(t, stampedScript(t, s, "late", late), printedLate, false)
	wantTree(t, s, "/etc/apt", newTree)
	logs, err := s.Logs(rig.Context(t))
	rig.Must(t, err)
	for _, snapshot := range []string{"old", "new"} {
		if !bytes.Contains(logs.Activity, []byte("restored the files of the snapshot "+snapshot)) {
			t.Errorf("the activity log lacks the restore of %s:\n%s", snapshot, logs.Activity)
		}
	}
}

// wantNewCallUndone checks that a session makes checkpoints.
func wantNewCallUndone(t *testing.T, s *host.Session) {
	t.Helper()
	rig.Output(t, stampedScript(t, s, "to undo", "touch /to-undo"))
	rig.Must(t, rig.ErrOf(s.Undo(rig.Context(t), "to undo", host.UndoOptions{})))
	rig.WantOutput(t, s, "test ! -e /to-undo", "")
}
