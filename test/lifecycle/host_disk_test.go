//go:build linux

package lifecycle

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestHostDiskThatFills(t *testing.T) {
	t.Parallel()
	const floor = 64 << 20
	disk, seen := newSmallDisk(t, 256<<20), newEvents()
	config := host.Config{Dir: disk.dir, MinFreeDisk: floor, Jail: "off", OnEvent: seen.hook}
	if os.Getenv("WAXVM_VMM") == "firecracker" {
		config.Blanks = "off" // Firecracker maps saved memory, and on a tmpfs, even reading a hole in a mapping takes space
	}
	h, ctx, spec := rig.OpenHost(t, config), rig.Context(t), host.Spec{Memory: rig.MinMemory}
	s, other := rig.Create(t, h, "busy", spec), rig.Create(t, h, "other", spec)
	rig.Create(t, h, "third", spec)
	rig.Must(t, s.Wake(ctx))

	disk.fill(floor / 2)
	_, createErr := h.Create(ctx, "new", spec)
	_, forkErr := s.Fork(ctx, host.SnapshotOptions{}, "new")
	_, importErr := h.Import(ctx, "new", strings.NewReader(""))
	for _, err := range []error{createErr, forkErr, importErr, s.Snapshot(ctx, "new", rig.WithMemory), other.Wake(ctx)} {
		rig.WantKind(t, err, host.ErrLowDisk, "free", "remove")
	}

	rig.Must(t, h.Remove(ctx, "third"))

	// The guest's unflushed writes reach its disk, although the host's disk is full.
	// The writer keeps running, because the guest flushes its disk as soon as a call has ended.
	writer := rig.Script(t, s, "sync; seq 1 1000 >/root/f; echo written; exec sleep infinity")
	rig.WantNext(t, rig.StartReading(t, writer), "written\n")
	disk.fill(0)
	rig.WantKind(t, s.Pause(ctx), host.ErrLowDisk, "put to sleep instead")
	seen.wantNext(t, "busy", host.SessionWoke, "")
	seen.wantNext(t, "other", host.SessionWakeFailed, "free")
	seen.wantNext(t, "third", host.SessionRemoved, "")
	seen.wantNext(t, "busy", host.SessionSlept, "no space to pause")
	disk.fill(0)
	rig.CloseHost(t, h)
	h = rig.OpenHost(t, config)
	rig.Must(t, h.Remove(ctx, "other"))
	disk.unfill()
	s = rig.Session(t, h, "busy")
	rig.WantCleanDisk(t, rig.SessionPath(disk.dir, "busy", "disk.img"))
	rig.WantOutput(t, s, "cksum </root/f", seqChecksum)

	// A write that the host's disk can't take is never acknowledged.
	lost := rig.ScriptWithID(t, s, "echo ready; read -r _; head -c 4M /dev/urandom >/root/lost")
	input, _ := lost.StdinPipe()
	rig.WantNext(t, rig.StartReading(t, lost), "ready\n")
	disk.fill(0)
	input.Close()
	if err := lost.Wait(); lost.Result == nil || lost.Result.Outcome != host.Interrupted {
		t.Errorf("the call ended with %+v, %v", lost.Result, err)
	}
	rig.AwaitAsleep(t, s)
	disk.unfill()
	rig.WantOutput(t, s, "cksum </root/f", seqChecksum)
	rig.Must(t, s.Sleep(ctx))
	rig.WantCleanDisk(t, rig.SessionPath(disk.dir, "busy", "disk.img"))
}

// The test grows the disk first, because the block groups that this adds keep their descriptors elsewhere.
func TestFreedBlocksGoBackToTheHost(t *testing.T) {
	t.Parallel()
	dir := rig.StateDir(t)
	h := rig.OpenHost(t, host.Config{Dir: dir, BootTimeout: rig.Timeout}) // growing the disk is slow under nested emulation
	s := rig.Create(t, h, "trimmed", host.Spec{Memory: rig.MinMemory, Disk: 256 << 20})
	rig.Update(t, s, func(spec *host.Spec) { spec.Disk = 64 << 30 })
	const write = `for i in 1 2 3 4 5 6; do mkdir -p /$i; yes $i | head -c 4M | tee -a /$i/kept >/$i/freed; done; sync; cat /?/kept | cksum`
	for _, rest := range []func() error{func() error { return s.Pause(rig.Context(t)) }, func() error { return s.Sleep(rig.Context(t)) }} {
		sum := rig.Output(t, rig.Script(t, s, write))
		before := rig.Info(t, s).Usage.Disk
		rig.WantOutput(t, s, "rm /?/freed", "")
		rig.Must(t, rest())
		path := rig.SessionPath(dir, "trimmed", "disk.img")
		wantFreed(t, path, before)
		rig.WantCleanDisk(t, path)
		rig.WantOutput(t, s, "for f in /?/kept; do dd if=$f iflag=direct bs=1M status=none; done | cksum", sum)
	}
}

// wantFreed checks that a disk's file takes about 24 MiB less than before.
func wantFreed(t *testing.T, path string, before int64) {
	t.Helper()
	var stat unix.Stat_t
	rig.Must(t, unix.Stat(path, &stat))
	if stat.Blocks*512 > before-22<<20 {
		t.Errorf("the disk took %d bytes, and %d once 24 MiB were freed", before, stat.Blocks*512)
	}
}

func TestHostDiskUnderCheckpoints(t *testing.T) {
	t.Parallel()
	disk, ctx := newSmallDisk(t, 512<<20), rig.Context(t)
	h := rig.OpenHost(t, host.Config{Dir: disk.dir, MinFreeDisk: 16 << 20, Jail: "off"})
	s := rig.Create(t, h, "busy", host.Spec{Memory: rig.MinMemory, Checkpoints: 1})

	// The host gets a deleted file's blocks back once no checkpoint has the file.
	for i, rest := range []func(context.Context) error{s.Pause, s.Sleep} {
		rig.WantOutput(t, s, "head -c 24M /dev/zero >/big; sync", "")
		before := rig.Info(t, s).Usage.Disk
		rig.Output(t, rig.ScriptAs(t, s, fmt.Sprint("delete-", i), "rm /big"))
		rig.Output(t, rig.ScriptAs(t, s, fmt.Sprint("write-", i), "seq 1 1000 >/root/f"))
		rig.Must(t, rest(ctx))
		wantFreed(t, rig.SessionPath(disk.dir, "busy", "disk.img"), before)
	}

	// A write that the host's disk can't take is never acknowledged.
	lost := rig.ScriptAs(t, s, "lost", "echo ready; read -r _; rm /root/f; head -c 4M /dev/urandom >/root/lost; sync; sync")
	input, _ := lost.StdinPipe()
	rig.WantNext(t, rig.StartReading(t, lost), "ready\n")
	disk.fill(0)
	input.Close()
	rig.WantEnding(t, lost, lost.Wait(), rig.Interrupted)
	rig.AwaitAsleep(t, s)
	disk.unfill()
	rig.Must(t, rig.ErrOf(s.Undo(ctx, lost.ID, host.UndoOptions{})))
	rig.WantOutput(t, s, "cksum </root/f", seqChecksum)
}
