//go:build linux

package lifecycle

import (
	"bytes"
	"os"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func export(t *testing.T, s *host.Session, options host.ExportOptions) []byte {
	t.Helper()
	var stream bytes.Buffer
	rig.Must(t, s.Export(rig.Context(t), &stream, options))
	return stream.Bytes()
}

func TestEmptyDiskStaysSmallWhenItIsMoved(t *testing.T) {
	h := rig.OpenHost(t, host.Config{})
	stream := export(t, rig.Create(t, h, "source", host.Spec{}), host.ExportOptions{WithoutImages: true})
	moved, err := h.Import(rig.Context(t), "moved", bytes.NewReader(stream))
	rig.Must(t, err)
	if used := rig.Info(t, moved).Usage.Disk; len(stream) > 4<<20 || used > 4<<20 {
		t.Errorf("the export has %d bytes, and the imported disk takes %d", len(stream), used)
	}
}

func TestDiskShorterThanItsFileSystemIsDamaged(t *testing.T) {
	dir := rig.StateDir(t)
	s := rig.Create(t, rig.OpenHost(t, host.Config{Dir: dir}), "cut", host.Spec{Disk: 256 << 20})
	rig.Must(t, os.Truncate(rig.SessionPath(dir, "cut", "disk.img"), 160<<20))
	rig.WantKind(t, s.Wake(rig.Context(t)), host.ErrDamaged, "cut short")
}

func TestCopiesLeaveOutDeletedData(t *testing.T) {
	t.Parallel()
	const deleted, kept = "DELETED-KEY", "KEPT-KEY"
	ctx, dir := rig.Context(t), rig.StateDir(t)
	h := rig.OpenHost(t, host.Config{Dir: dir})
	s := rig.Create(t, h, "source", host.Spec{Memory: rig.MinMemory, Disk: 256 << 20})
	rig.WantOutput(t, s, "echo KEPT-$(echo KEY) >/kept; yes DELETED-$(echo KEY) | head -c 24M >/key; sync; rm /key; sync", "")
	_, err := s.Fork(ctx, host.SnapshotOptions{}, "fork")
	rig.Must(t, err)
	rig.WantCleanDisk(t, rig.SessionPath(dir, "fork", "disk.img"))
	if used := rig.Info(t, rig.Session(t, h, "fork")).Usage.Disk; used > 16<<20 {
		t.Errorf("the fork takes %d MiB", used>>20)
	}
	rig.VMMProcess(t, s).Kill()
	rig.AwaitAsleep(t, s)
	_, err = s.Fork(ctx, host.SnapshotOptions{}, "after-crash")
	rig.Must(t, err)
	rig.WantCleanDisk(t, rig.SessionPath(dir, "after-crash", "disk.img"))
	for _, name := range []string{"fork", "after-crash", "source"} {
		stream := export(t, rig.Session(t, h, name), host.ExportOptions{WithoutImages: true})
		if bytes.Contains(stream, []byte(deleted)) || !bytes.Contains(stream, []byte(kept)) {
			t.Errorf("the export of %s has what was deleted, or lacks what was kept", name)
		}
	}
	if info := rig.Info(t, s); info.State != host.Asleep || info.Crash == "" {
		t.Errorf("the source is %s, and its crash is %q", info.State, info.Crash)
	}
}
