//go:build linux && slow

package lifecycle

import (
	"fmt"
	"os"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestSlowCopiesHaveCheckpointsOnlyIfAsked(t *testing.T) {
	t.Parallel()
	s := newSecretSource(t)
	rig.StartCounter(t, s.Session)
	checkCopy := func(copied *host.Session, options host.SnapshotOptions) {
		t.Helper()
		t.Logf("checking %s, %+v", copied.Name(), options)
		wantSecrets(t, rig.SessionPath(s.dir, copied.Name(), "disk.img"), options.WithCheckpoints)
		if options.WithMemory {
			rig.WantCount(t, copied, 1)
		}
		s.wantCopy(t, copied, options.WithCheckpoints)
		rig.Must(t, s.host.Remove(rig.Context(t), copied.Name()))
	}
	for i, options := range []host.SnapshotOptions{{}, {WithMemory: true}, {WithCheckpoints: true}, {WithMemory: true, WithCheckpoints: true}} {
		name := fmt.Sprint("snap-", i)
		rig.Must(t, s.Wake(rig.Context(t)))
		rig.Must(t, s.Snapshot(rig.Context(t), name, options))
		checkCopy(rig.Create(t, s.host, name, host.Spec{From: name}), options)
		rig.Pause(t, s.Session)
		checkCopy(rig.Fork(t, s.host, s.Session, options, 2)[1], options)
	}

	// The source has kept its checkpoints through all those pauses, and keeps them through a crash.
	rig.WantCount(t, s.Session, 1)
	rig.VMMProcess(t, s.Session).Kill()
	rig.AwaitAsleep(t, s.Session)
	for _, with := range []bool{false, true} {
		export, err := os.Open(s.export(t, with))
		rig.Must(t, err)
		imported, err := s.host.Import(rig.Context(t), "imported", export)
		export.Close()
		rig.Must(t, err)
		checkCopy(imported, host.SnapshotOptions{WithCheckpoints: with})
	}
	s.wantCopy(t, s.Session, true)
}

func TestSlowSnapshotOfAVolumeIsExactWhileItsSourceWrites(t *testing.T) {
	t.Parallel()
	checkSnapshotsWhileWriting(t, host.Spec{Memory: rig.SmallMemory, Checkpoints: 5})
}
