//go:build linux

package checkpoints

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// fillers use up all that is left of a disk, in the directory /full. Small files and attributes are stored as metadata.
var fillers = map[string]string{
	"data": `cat /dev/zero >/full/big; for i in 1 2 3; do sync; cat /dev/zero >>/full/big; done`,
	"metadata": `for size in 32M 2M; do while fallocate -l $size /full/big-$((n += 1)); do :; done; rm /full/big-$n; done 2>/dev/null
	sync; python3 -Sc '
import itertools, os
for i in itertools.count():
    try:
        with open(f"/full/{i}", "w") as file: file.write("x" * 2000)
        os.setxattr(f"/full/{i}", "user.x", b"x" * 3000)
    except OSError: os.sync(); os.mkdir(f"/full/dir-{i}")'`,
}

func TestFullDisk(t *testing.T) {
	t.Parallel()
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Checkpoints: 10, Disk: 512 << 20})

	// The space of deleted files comes back when it is needed, from the oldest checkpoint first.
	runAs(t, s, "make", "mkdir /full; fallocate -l 250M /old")
	runAs(t, s, "delete", "rm /old")
	runAs(t, s, "small", "echo kept >/small")
	if warning := runAs(t, s, "need", `fallocate -l $(($(stat -fc '%f*%S' /) - 12000000)) /new`).CheckpointWarning; !strings.Contains(warning, "2 oldest checkpoints were dropped") {
		t.Errorf("the warning is %q", warning)
	}
	wantCalls(t, s, "make:c delete:c small:ck need:ck")
	rig.WantKind(t, tryUndo(t, s, "delete"), fs.ErrNotExist, `"small"`)
	undoAs(t, s, "undo", "need")

	for name, filler := range fillers {
		r := rig.Try(t, rig.ScriptAs(t, s, "fill-"+name, filler))
		if !strings.Contains(r.Stderr, "No space") || !strings.Contains(r.CheckpointWarning, "this call has no checkpoint: the disk is nearly full") {
			t.Fatalf("filling the %s: %+v, %q", name, r.Result, r.Stderr)
		}
		rig.VMMProcess(t, s).Kill()
		rig.AwaitAsleep(t, s)
		for boot := range 2 {
			id := fmt.Sprint("read-", name, boot)
			for range 2 { // the second is a replay
				if got := rig.Output(t, rig.ScriptAs(t, s, id, "cat /small; grep -c ' / overlay rw' /proc/mounts")); got != "kept\n1\n" {
					t.Errorf("with its %s full, the session printed %q", name, got)
				}
			}
			rig.Sleep(t, s)
		}
		runAs(t, s, "clear-"+name, "rm -r /full/* && sync && fallocate -l 50M /full/again && rm /full/again")
		if r := runAs(t, s, "after-"+name, "rm /small"); r.CheckpointWarning != "" {
			t.Errorf("once the %s has room again, the warning is %q", name, r.CheckpointWarning)
		}
		undoAs(t, s, "undo-"+name, "after-"+name)
	}
	logs, err := s.Logs(rig.Context(t))
	if err != nil || !strings.Contains(string(logs.Activity), "checkpoints were dropped") {
		t.Errorf("the activity log is %q, %v", logs.Activity, err)
	}
}
