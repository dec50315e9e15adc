//go:build linux

package test

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host"
)

func TestCutDiskIsDamaged(t *testing.T) {
	t.Parallel()
	ctx, dir := testContext(t), lastingDir(t)
	h := lastingHost(t, host.Config{Dir: dir})
	s := createNamed(t, h, "cut", host.Spec{Memory: leastMemory, Disk: 256 << 20})
	must(t, s.Snapshot(ctx, "cut", host.SnapshotOptions{}))
	for _, size := range []int64{160 << 20, 128 << 20, 0} {
		path := sessionPath(dir, "cut", "disk.img")
		must(t, os.Truncate(path, size))
		must(t, os.Truncate(dir+"/snapshots/cut/disk.img", size))
		_, forkErr := s.Fork(ctx, host.SnapshotOptions{}, "copy")
		_, fromErr := h.Create(ctx, "copy", host.Spec{From: "cut"})
		all, err := h.List(ctx)
		must(t, err)
		for _, err := range []error{s.Wake(ctx), forkErr, fromErr, s.Export(ctx, io.Discard, host.ExportOptions{}), all[0].Err} {
			wantKind(t, err, host.ErrDamaged, "cut short", "restore")
		}
		if info, err := os.Stat(path); err != nil || info.Size() != size || all[0].State != host.Damaged {
			t.Fatalf("a disk cut to %d bytes is %s, and now %+v (%v)", size, all[0].State, info, err)
		}
	}
}

func TestCopiesLeaveOutDeletedData(t *testing.T) {
	t.Parallel()
	const deleted, kept = "DELETED-KEY", "KEPT-KEY"
	ctx, dir := testContext(t), lastingDir(t)
	h := lastingHost(t, host.Config{Dir: dir})
	s := createNamed(t, h, "source", host.Spec{Memory: leastMemory, Disk: 256 << 20})
	expect(t, s, "echo KEPT-$(echo KEY) >/kept; yes DELETED-$(echo KEY) | head -c 24M >/key; sync; rm /key; sync", "")
	_, err := s.Fork(ctx, host.SnapshotOptions{}, "fork")
	must(t, err)
	wantCleanDisk(t, sessionPath(dir, "fork", "disk.img"))
	if used := infoOf(t, sessionNamed(t, h, "fork")).Usage.Disk; used > 16<<20 {
		t.Errorf("the fork takes %d MiB", used>>20)
	}
	holdVMM(t, s).kill()
	awaitAsleep(t, s)
	_, err = s.Fork(ctx, host.SnapshotOptions{}, "after-crash")
	must(t, err)
	wantCleanDisk(t, sessionPath(dir, "after-crash", "disk.img"))
	for _, name := range []string{"fork", "after-crash", "source"} {
		stream := export(t, sessionNamed(t, h, name), host.ExportOptions{WithoutImages: true})
		if bytes.Contains(stream, []byte(deleted)) || !bytes.Contains(stream, []byte(kept)) {
			t.Errorf("the export of %s has what was deleted, or lacks what was kept", name)
		}
	}
	if info := infoOf(t, s); info.State != host.Asleep || info.Crash == "" {
		t.Errorf("the source is %s, and its crash is %q", info.State, info.Crash)
	}
}

func TestStalledExportHoldsUpNothing(t *testing.T) {
	t.Parallel()
	ctx, h := testContext(t), lastingHost(t, host.Config{})
	s, bare := createNamed(t, h, "source", host.Spec{Memory: leastMemory, Disk: 256 << 20}), host.ExportOptions{WithoutImages: true}
	expect(t, s, "yes before | head -c 16M >/file", "")
	must(t, s.Sleep(ctx))
	want := export(t, s, bare)
	stalled, pipe := io.Pipe()
	defer stalled.Close()
	go func() { pipe.CloseWithError(s.Export(ctx, pipe, bare)) }()
	wantNext(t, stalled, "waxvm")

	must(t, s.Update(ctx, func(spec *host.Spec) { spec.CPUs = 2 }))
	fork(t, h, s, host.SnapshotOptions{}, 1)
	expect(t, s, "head -n1 /file; yes after | head -c 16M | dd of=/file bs=1M conv=notrunc status=none", "before\n")
	must(t, s.Sleep(ctx))
	must(t, h.Remove(ctx, "source"))
	_, err := s.Info(ctx)
	wantKind(t, err, fs.ErrNotExist)
	if rest, err := io.ReadAll(stalled); err != nil || !bytes.Equal(rest, want[len("waxvm"):]) {
		t.Errorf("the export is not the session as it was at its start (%v)", err)
	}
}

func TestCLIExportObeysASignalWhileItsReaderStalls(t *testing.T) {
	t.Parallel()
	c := newSessionCLI(t)
	c.ok("create", "dev")
	p := c.start(c.command("export", "dev", "-"))
	wantNext(t, p.stdout, "waxvm")
	process := holdProcess(t, p.Process.Pid)
	pollUntil(t, "it is stuck writing", func() bool {
		waits, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/syscall", process.pid))
		return slices.ContainsFunc(waits, func(path string) bool {
			call, _ := os.ReadFile(path)
			return strings.HasPrefix(string(call), fmt.Sprint(unix.SYS_WRITE, " 0x1 "))
		})
	})
	process.signal(unix.SIGTERM)
	pollUntil(t, "it exits", process.exited)
	if got := p.wait().status; got != 128+int(unix.SIGTERM) {
		t.Errorf("it exited %d", got)
	}
}
