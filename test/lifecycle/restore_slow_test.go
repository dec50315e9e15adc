//go:build linux && slow

package lifecycle

import (
	"io/fs"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestSlowRestoreWithCheckpoints(t *testing.T) {
	t.Parallel()
	testRestore(t, 5)
}

func TestSlowRestoreAfterAMoveAndACrash(t *testing.T) {
	for name, checkpoints := range map[string]int{"plain": 0, "with checkpoints": 5} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := rig.StateDir(t)
			h := rig.OpenHost(t, host.Config{Dir: dir})
			s := rig.Create(t, h, "box", host.Spec{Disk: 1 << 30, Checkpoints: checkpoints})
			rig.Output(t, stampedScript(t, s, "early", "mkdir /kept; echo kept >/kept/file; echo lost >/lost"))
			rig.Output(t, stampedScript(t, s, "write", writeSecrets))
			rig.Output(t, stampedScript(t, s, "delete", deleteSecrets))
			before := rig.Info(t, s).Spec

			snapshot, err := s.MoveToImage(rig.Context(t), "tools", "/kept")
			rig.Must(t, err)
			wantSecrets(t, dir+"/snapshots/"+snapshot+"/disk.img", false)
			rig.WantOutput(t, s, "cat /kept/file; test ! -e /lost && test -x /usr/bin/gdb", "kept\n")
			if checkpoints > 0 {
				rig.WantKind(t, rig.ErrOf(s.Undo(rig.Context(t), "delete", host.UndoOptions{})), fs.ErrNotExist)
				wantNewCallUndone(t, s)
			}
			const late = "echo late >/kept/file"
			printed := rig.Output(t, stampedScript(t, s, "late", late))
			rig.VMMProcess(t, s).Kill()
			rig.AwaitAsleep(t, s)

			rig.Must(t, s.Restore(rig.Context(t), snapshot))
			if after := rig.Info(t, s).Spec; after.Image != before.Image || after.ImageDigest != before.ImageDigest {
				t.Errorf("the spec was %+v, and is %+v", before, after)
			}
			wantReplay(t, stampedScript(t, s, "late", late), printed, true)
			rig.WantOutput(t, s, "cat /kept/file /lost; test ! -e /usr/bin/gdb", "kept\nlost\n")
		})
	}
}

// The snapshot's disk is smaller, or has the other layout. It is also another session's, whose records must not come along.
func TestSlowRestoreOfAnotherSessionsSnapshot(t *testing.T) {
	t.Parallel()
	dir := rig.StateDir(t)
	h := rig.OpenHost(t, host.Config{Dir: dir})
	plain := rig.Create(t, h, "plain", host.Spec{Disk: 512 << 20})
	checkpointed := rig.Create(t, h, "checkpointed", host.Spec{Disk: 2 << 30, Checkpoints: 5})
	printed := map[*host.Session]string{}
	for _, s := range []*host.Session{plain, checkpointed} {
		printed[s] = rig.Output(t, stampedScript(t, s, s.Name(), "uname -n >/name"))
		rig.Must(t, s.Snapshot(rig.Context(t), s.Name(), host.SnapshotOptions{WithCheckpoints: true}))
		rig.Sleep(t, s)
	}
	for s, other := range map[*host.Session]*host.Session{plain: checkpointed, checkpointed: plain} {
		rig.Must(t, s.Restore(rig.Context(t), other.Name()))
		if rig.FileHas(t, rig.SessionPath(dir, s.Name(), "disk.img"), printed[other]) {
			t.Errorf("the disk of %s has the output of the snapshot's call", s.Name())
		}
		rig.WantOutput(t, s, "cat /name; fallocate -l 1G /large", other.Name()+"\n")
		wantReplay(t, stampedScript(t, s, s.Name(), "uname -n >/name"), printed[s], true)
	}
	wantNewCallUndone(t, checkpointed)
}

// The first snapshot is of a session that has never booted, and so has no records.
func TestSlowRestoreOfAnEmptyAndAFullDisk(t *testing.T) {
	for name, checkpoints := range map[string]int{"plain": 0, "with checkpoints": 5} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := rig.Create(t, rig.OpenHost(t, host.Config{}), "box", host.Spec{Memory: rig.MinMemory, Disk: 512 << 20, Checkpoints: checkpoints})
			rig.Must(t, s.Snapshot(rig.Context(t), "empty", host.SnapshotOptions{}))
			rig.Must(t, s.Restore(rig.Context(t), "empty"))
			const fill, late = "! cat /dev/zero >/full 2>/dev/null", "rm /full; seq 200000"
			printedFill := rig.Output(t, stampedScript(t, s, "fill", fill))
			rig.Must(t, s.Snapshot(rig.Context(t), "full", host.SnapshotOptions{}))
			printedLate := rig.Output(t, stampedScript(t, s, "late", late))

			rig.Must(t, s.Restore(rig.Context(t), "full"))
			if replay := stampedScript(t, s, "late", late); rig.Output(t, replay) != printedLate || !replay.Result.Undone {
				t.Errorf("the replay has other output, or is not undone: %+v", replay.Result)
			}
			rig.WantOutput(t, s, "test -s /full", "")
			rig.Must(t, s.Restore(rig.Context(t), "empty"))
			wantReplay(t, stampedScript(t, s, "fill", fill), printedFill, true)
			rig.WantOutput(t, s, "test ! -e /full", "")
		})
	}
}
