//go:build linux && kvm

package lifecycle

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// The tests named TestXFS… mount a file system, so they run only in the half of `make test-kvm` that has root.

const (
	xfsFloor  = 64 << 20 // the host's MinFreeDisk
	largeFile = 64 << 20 // the file that startCounting writes
)

// openHostOnXFS opens a host whose state directory is on a new XFS of its own.
func openHostOnXFS(t *testing.T) (*host.Host, smallDisk) {
	t.Helper()
	image, root := filepath.Join(t.TempDir(), "xfs"), t.TempDir()
	const script = `truncate -s 1G "$0" && PATH=$PATH:/usr/sbin mkfs.xfs -q -m reflink=1 "$0" && mount -t xfs -o loop "$0" "$1"`
	if output, err := exec.CommandContext(rig.Context(t), "sh", "-c", script, image, root).CombinedOutput(); err != nil {
		t.Fatalf("make an XFS: %v: %s", err, output)
	}
	t.Cleanup(func() { rig.Must(t, unix.Unmount(root, unix.MNT_DETACH)) })
	disk := smallDiskAt(t, root)
	return rig.OpenHost(t, host.Config{Dir: disk.dir, MinFreeDisk: xfsFloor}), disk
}

// wantShared checks that do takes far less space than one copy of the large file would.
func (d smallDisk) wantShared(t *testing.T, what string, do func()) {
	t.Helper()
	free := func() int64 {
		var stats unix.Statfs_t
		rig.Must(t, unix.Statfs(d.root, &stats))
		return int64(stats.Bavail) * stats.Bsize
	}
	before := free()
	do()
	if took := before - free(); took > largeFile/2 {
		t.Errorf("%s took %d MiB", what, took>>20)
	}
}

// wantNoZerosStored checks that a file takes no space for its pages of zeros. XFS allocates ahead of a file that grows.
func wantNoZerosStored(t *testing.T, path string) {
	t.Helper()
	contents, err := os.ReadFile(path)
	rig.Must(t, err)
	var data int64
	zeros := make([]byte, 4096)
	for page := range slices.Chunk(contents, len(zeros)) {
		if !bytes.Equal(page, zeros) {
			data += int64(len(page))
		}
	}
	var stat unix.Stat_t
	rig.Must(t, unix.Stat(path, &stat))
	if stat.Blocks*512 > data+1<<20 {
		t.Errorf("%s takes %d bytes for %d of data", path, stat.Blocks*512, data)
	}
}

func TestXFSCopiesShareBlocks(t *testing.T) {
	h, disk := openHostOnXFS(t)
	source := rig.Create(t, h, "source", host.Spec{Memory: rig.MinMemory, Disk: 256 << 20})
	sum := startCounting(t, source)
	rig.WantOutput(t, source, "yes deleted-$((6*7)) | head -c 1M >/root/gone; sync; rm /root/gone", "")

	disk.wantShared(t, "a snapshot and two forks", func() {
		rig.Must(t, source.Snapshot(rig.Context(t), "cold", host.SnapshotOptions{}))
		rig.Must(t, rig.ErrOf(source.Fork(rig.Context(t), host.SnapshotOptions{}, "changed", "kept")))
	})
	rig.Must(t, source.Kill(rig.Context(t), "writer"))
	rig.Must(t, source.Snapshot(rig.Context(t), "warm", rig.WithMemory))
	wantNoZerosStored(t, disk.dir+"/snapshots/warm/memory/ram")
	disk.wantShared(t, "two sessions from a snapshot with memory", func() {
		rig.Create(t, h, "resumed", host.Spec{From: "warm"})
		rig.Create(t, h, "paused", host.Spec{From: "warm"})
	})

	// A snapshot counts in full against a quota, since its source may stop sharing at any time.
	cold, err := h.Snapshot(rig.Context(t), "cold")
	if err != nil || cold.Disk < largeFile || cold.Disk > 2*largeFile {
		t.Errorf("the snapshot's disk counts as %d bytes (%v)", cold.Disk, err)
	}
	if contents, err := os.ReadFile(disk.dir + "/snapshots/cold/disk.img"); err != nil || bytes.Contains(contents, []byte("deleted-42")) {
		t.Errorf("the snapshot has a deleted file's data (%v)", err)
	}

	const overwrite = "dd if=/dev/zero of=/root/large bs=1M count=8 conv=notrunc,fsync status=none"
	for _, name := range []string{"source", "changed"} {
		rig.WantOutput(t, rig.Session(t, h, name), overwrite, "")
		rig.Must(t, h.Remove(rig.Context(t), name))
	}
	rig.WantCleanDisk(t, rig.SessionPath(disk.dir, "kept", "disk.img"))
	wantExactCopy(t, rig.Session(t, h, "kept"), sum)
	resumed := rig.Session(t, h, "resumed")
	rig.WantOutput(t, resumed, "dd if=/root/large iflag=direct bs=1M status=none | cksum", sum)
	if reason := rig.VM(t, resumed).ColdReason; reason != "" {
		t.Errorf("the copy with memory booted: %s", reason)
	}
}

// On XFS a copy needs no space at first, but then even an overwrite does.
func TestXFSThatFills(t *testing.T) {
	h, disk := openHostOnXFS(t)
	source := rig.Create(t, h, "source", host.Spec{Memory: rig.MinMemory})
	sum := rig.Output(t, rig.Script(t, source, "yes | head -c 64M >/root/large; sync; cksum </root/large"))

	disk.fill(xfsFloor + largeFile/4)
	rig.Must(t, source.Snapshot(rig.Context(t), "shared", host.SnapshotOptions{}))
	disk.fill(xfsFloor / 2)
	rig.WantKind(t, rig.ErrOf(source.Fork(rig.Context(t), host.SnapshotOptions{}, "new")), host.ErrLowDisk)
	rig.WantKind(t, rig.ErrOf(h.Create(rig.Context(t), "new", host.Spec{From: "shared"})), host.ErrLowDisk)

	// A clean shutdown writes to shared blocks, so it needs the ballast's space.
	const nearlyFull = 128 << 10 // XFS keeps its last few blocks for itself
	disk.fill(nearlyFull)
	rig.Sleep(t, source)
	rig.WantCleanDisk(t, rig.SessionPath(disk.dir, "source", "disk.img"))
	disk.unfill()

	// An overwrite that the host's disk can't take is never acknowledged, and harms no other copy.
	lost := rig.ScriptWithID(t, source, "echo ready; read -r _; dd if=/dev/zero of=/root/large bs=1M count=32 conv=notrunc status=none")
	input, _ := lost.StdinPipe()
	rig.WantNext(t, rig.StartReading(t, lost), "ready\n")
	disk.fill(nearlyFull)
	input.Close()
	if err := lost.Wait(); lost.Result == nil || lost.Result.Outcome != host.Interrupted {
		t.Errorf("the call ended with %+v, %v", lost.Result, err)
	}
	rig.AwaitAsleep(t, source)
	disk.unfill()
	rig.Must(t, h.Remove(rig.Context(t), "source"))
	rig.WantOutput(t, rig.Create(t, h, "copy", host.Spec{From: "shared"}), "cksum </root/large", sum)
}
