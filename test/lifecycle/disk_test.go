//go:build linux

package lifecycle

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestCutDiskIsDamaged(t *testing.T) {
	t.Parallel()
	ctx, dir := rig.Context(t), rig.StateDir(t)
	h := rig.OpenHost(t, host.Config{Dir: dir})
	s := rig.Create(t, h, "cut", host.Spec{Memory: rig.MinMemory, Disk: 256 << 20})
	rig.Must(t, s.Snapshot(ctx, "cut", host.SnapshotOptions{}))
	for _, size := range []int64{160 << 20, 128 << 20, 0} {
		path := rig.SessionPath(dir, "cut", "disk.img")
		rig.Must(t, os.Truncate(path, size))
		rig.Must(t, os.Truncate(dir+"/snapshots/cut/disk.img", size))
		_, forkErr := s.Fork(ctx, host.SnapshotOptions{}, "copy")
		_, fromErr := h.Create(ctx, "copy", host.Spec{From: "cut"})
		all, err := h.List(ctx)
		rig.Must(t, err)
		for _, err := range []error{s.Wake(ctx), forkErr, fromErr, s.Export(ctx, io.Discard, host.ExportOptions{}), all[0].Err} {
			rig.WantKind(t, err, host.ErrDamaged, "cut short", "restore")
		}
		if info, err := os.Stat(path); err != nil || info.Size() != size || all[0].State != host.Damaged {
			t.Fatalf("a disk cut to %d bytes is %s, and now %+v (%v)", size, all[0].State, info, err)
		}
	}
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

func TestStalledExportHoldsUpNothing(t *testing.T) {
	t.Parallel()
	ctx, h := rig.Context(t), rig.OpenHost(t, host.Config{})
	s, bare := rig.Create(t, h, "source", host.Spec{Memory: rig.MinMemory, Disk: 256 << 20}), host.ExportOptions{WithoutImages: true}
	rig.WantOutput(t, s, "yes before | head -c 16M >/file", "")
	rig.Must(t, s.Sleep(ctx))
	want := export(t, s, bare)
	stalled, pipe := io.Pipe()
	defer stalled.Close()
	go func() { pipe.CloseWithError(s.Export(ctx, pipe, bare)) }()
	rig.WantNext(t, stalled, "waxvm")

	rig.Must(t, s.Update(ctx, func(spec *host.Spec) { spec.CPUs = 2 }))
	rig.Fork(t, h, s, host.SnapshotOptions{}, 1)
	rig.WantOutput(t, s, "head -n1 /file; yes after | head -c 16M | dd of=/file bs=1M conv=notrunc status=none", "before\n")
	rig.Must(t, s.Sleep(ctx))
	rig.Must(t, h.Remove(ctx, "source"))
	_, err := s.Info(ctx)
	rig.WantKind(t, err, fs.ErrNotExist)
	if rest, err := io.ReadAll(stalled); err != nil || !bytes.Equal(rest, want[len("waxvm"):]) {
		t.Errorf("the export is not the session as it was at its start (%v)", err)
	}
}
