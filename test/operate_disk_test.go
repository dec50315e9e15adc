//go:build linux

package test

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host"
)

func TestHostDiskThatFills(t *testing.T) {
	t.Parallel()
	const floor = 64 << 20
	disk, seen := newSmallDisk(t, 256<<20), newEvents()
	config := host.Config{Dir: disk.dir, MinFreeDisk: floor, Jail: "off", OnEvent: seen.hook}
	h, ctx, spec := lastingHost(t, config), testContext(t), host.Spec{Memory: leastMemory}
	s, other := createNamed(t, h, "busy", spec), createNamed(t, h, "other", spec)
	createNamed(t, h, "third", spec)
	expect(t, s, "true", "")

	disk.fill(floor / 2)
	_, createErr := h.Create(ctx, "new", spec)
	_, forkErr := s.Fork(ctx, host.SnapshotOptions{}, "new")
	_, importErr := h.Import(ctx, "new", strings.NewReader(""))
	for _, err := range []error{createErr, forkErr, importErr, s.Snapshot(ctx, "new", withMemory), other.Wake(ctx)} {
		wantKind(t, err, host.ErrLowDisk, "free", "remove")
	}

	must(t, h.Remove(ctx, "third"))

	// What the guest has yet to flush gets to its disk, although the host's has nothing free.
	expect(t, s, "seq 1 1000 >/root/f", "")
	disk.fill(0)
	wantKind(t, s.Pause(ctx), host.ErrLowDisk, "put to sleep instead")
	seen.wantNext(t, "busy", host.SessionWoke, "")
	seen.wantNext(t, "other", host.SessionWakeFailed, "free")
	seen.wantNext(t, "third", host.SessionRemoved, "")
	seen.wantNext(t, "busy", host.SessionSlept, "no room to pause")
	disk.fill(0)
	must(t, h.Close())
	h = lastingHost(t, config)
	must(t, h.Remove(ctx, "other"))
	disk.unfill()
	s = sessionNamed(t, h, "busy")
	wantCleanDisk(t, sessionPath(disk.dir, "busy", "disk.img"))
	expect(t, s, "cksum </root/f", seqChecksum)

	// A write that the host's disk can't take is never acknowledged.
	lost := withID(t, s, "echo ready; read -r _; head -c 4M /dev/urandom >/root/lost")
	input, _ := lost.StdinPipe()
	wantNext(t, startReading(t, lost), "ready\n")
	disk.fill(0)
	input.Close()
	if err := lost.Wait(); lost.Result == nil || lost.Result.Outcome != host.Interrupted {
		t.Errorf("the call ended with %+v, %v", lost.Result, err)
	}
	awaitAsleep(t, s)
	disk.unfill()
	expect(t, s, "cksum </root/f", seqChecksum)
	must(t, s.Sleep(ctx))
	wantCleanDisk(t, sessionPath(disk.dir, "busy", "disk.img"))
}

// The disk grows first, which moves the descriptors of its new groups.
func TestFreedBlocksGoBackToTheHost(t *testing.T) {
	t.Parallel()
	dir := lastingDir(t)
	h := lastingHost(t, host.Config{Dir: dir, BootTimeout: patience}) // the boot grows the disk, which is slow if emulated twice
	s := createNamed(t, h, "trimmed", host.Spec{Memory: leastMemory, Disk: 256 << 20})
	updateSpec(t, s, func(spec *host.Spec) { spec.Disk = 64 << 30 })
	const write = `for i in 1 2 3 4 5 6; do mkdir -p /$i; yes $i | head -c 4M | tee -a /$i/kept >/$i/freed; done; sync; cat /?/kept | cksum`
	for _, rest := range []func() error{func() error { return s.Pause(testContext(t)) }, func() error { return s.Sleep(testContext(t)) }} {
		sum := output(t, script(t, s, write))
		before := infoOf(t, s).Usage.Disk
		expect(t, s, "rm /?/freed", "")
		must(t, rest())
		var stat unix.Stat_t
		path := sessionPath(dir, "trimmed", "disk.img")
		if must(t, unix.Stat(path, &stat)); stat.Blocks*512 > before-22<<20 {
			t.Errorf("the disk took %d bytes, and %d once 24 MiB were freed", before, stat.Blocks*512)
		}
		wantCleanDisk(t, path)
		expect(t, s, "for f in /?/kept; do dd if=$f iflag=direct bs=1M status=none; done | cksum", sum)
	}
}

func TestCLIRmLeavesNoByte(t *testing.T) {
	t.Parallel()
	const mark = "only-this-session-has-this"
	c := newSessionCLI(t)
	secret := filepath.Join(t.TempDir(), "secret")
	must(t, os.WriteFile(secret, []byte(mark), 0o600))
	c.ok("create", "doomed", "--memory", "128M", "--label", "note="+mark, "--allow", apiName, "--secret", "name=KEY,host="+apiName+",from-file="+secret)
	c.ok("snapshot", "create", "doomed", "copy")
	c.run("exec", "doomed", "--id", mark, "--", "sh", "-c", "echo "+mark+" | tee /root/f /dev/shm/f; getent hosts "+mark+".example.com")
	c.ok("pause", "doomed")
	if got := c.run("rm", "doomed"); got.status != 0 || !strings.Contains(got.stderr, "waxvm snapshot rm copy") {
		t.Errorf("rm gave %+v, want it to name the snapshot", got)
	}
	c.ok("snapshot", "rm", "copy")
	must(t, filepath.WalkDir(c.dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || entry.Name() == "spare" {
			return err
		}
		if filepath.Dir(path) != c.dir && filepath.Base(filepath.Dir(path)) != "images" && !strings.Contains(path, "/gateway/") {
			t.Fatalf("%s is left", path)
		}
		data, err := os.ReadFile(path)
		if bytes.Contains(data, []byte(mark)) {
			t.Errorf("%s has some of the session", path)
		}
		return err
	}))
}
