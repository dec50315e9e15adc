//go:build linux && fleet

package nfs

import (
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// These are lines of the daemon's log.
const (
	logSilent  = "the volume is silent"
	logServing = "msg=serving"
)

// endlessWriter keeps data in every cache on the way to the server: it flushes one file and never the other.
// It goes on after an error.
const endlessWriter = `while :; do
	dd if=/dev/urandom of=/unflushed bs=64k count=4 conv=notrunc
	dd if=/dev/urandom of=/direct bs=64k count=4 conv=notrunc oflag=direct
	dd if=/dev/urandom of=/flushed bs=64k count=1 conv=notrunc,fsync
	echo written
done 2>/dev/null`

// startWriter starts endlessWriter, and returns once that has written. No client follows it afterwards.
func startWriter(t *testing.T, s *host.Session) {
	t.Helper()
	cmd := rig.ScriptAs(t, s, "writer", endlessWriter)
	rig.WantNext(t, rig.StartReading(t, cmd), "written\n")
	rig.Must(t, cmd.Detach())
}

// appendLine returns a call that adds a line to /acknowledged. The line is the call's ID, so its result means that the line is flushed.
func appendLine(t *testing.T, s *host.Session, line string) *host.Cmd {
	return rig.ScriptAs(t, s, line, "echo "+line+" >>/acknowledged")
}

func TestNodeThatComesBackCannotWrite(t *testing.T) {
	// The daemon would kill its VM as soon as the link is back. While it is stopped, only the server protects the disk.
	t.Run("with its daemon stopped", func(t *testing.T) {
		testComeback(t, func(a *daemon, vmm rig.Process, mend func(), hasWritten func() bool) {
			console := fmt.Sprintf("/proc/%d/fd/1", vmm.PID)
			a.process.Signal(unix.SIGSTOP)
			defer a.process.Signal(unix.SIGCONT)
			mend()
			rig.PollUntil(t, "the old guest's write has failed or succeeded", func() bool {
				return strings.Contains(rig.ReadText(t, console), "I/O error") || hasWritten()
			})
		})
	})
	// The kernel still has the VMM's writes to send, and the daemon then tidies up after a crash.
	t.Run("with its VMM killed", func(t *testing.T) {
		testComeback(t, func(_ *daemon, vmm rig.Process, mend func(), _ func() bool) {
			vmm.Signal(unix.SIGKILL)
			mend()
		})
	})
}

// testComeback cuts node a off while its guest writes, and has node b take the session. Then it calls comeBack, which must
// call mend, and checks that node a has left the disk alone.
func testComeback(t *testing.T, comeBack func(a *daemon, vmm rig.Process, mend func(), hasWritten func() bool)) {
	a := nodeA.start(t)
	onA := a.newSession("taken")
	b := nodeB.start(t)
	oldVMM := rig.VMMProcess(t, onA)
	startWriter(t, onA)
	for _, line := range []string{"a1", "a2", "a3"} {
		rig.Output(t, appendLine(t, onA, line))
	}

	mend := a.cut(t)
	cutAt := time.Now()
	onB := b.takeOver("taken")
	t.Logf("node b had the session %v after the cut", time.Since(cutAt).Round(time.Second))
	rig.Output(t, appendLine(t, onB, "a3")) // a retry, which must not run
	rig.Output(t, appendLine(t, onB, "b1"))
	rig.WantOutput(t, onB, "cat /acknowledged", "a1\na2\na3\nb1\n")
	rig.Sleep(t, onB)
	disk := rig.SessionPath(export, "taken", "disk.img")
	sum, modified := checksum(t, disk), modTime(t, disk)

	if oldVMM.Exited() {
		t.Fatal("the old VM has ended, so nothing will try to write")
	}
	mendedAt := time.Now()
	comeBack(a, oldVMM, mend, func() bool { return !modTime(t, disk).Equal(modified) })
	rig.PollUntil(t, "the old VM has ended", oldVMM.Exited)
	a.awaitLog(logServing, 2)
	t.Logf("node a had joined again %v after the cut ended", time.Since(mendedAt).Round(time.Second))
	a.flush(t)
	if checksum(t, disk) != sum || !modTime(t, disk).Equal(modified) {
		t.Fatal("the node that came back has changed the disk")
	}
	rig.WantCleanDisk(t, disk)

	b.drain()
	rig.WantOutput(t, onA, "cat /acknowledged", "a1\na2\na3\nb1\n")
	a.wantAwakeHere("taken")
	rig.Must(t, a.Remove(rig.Context(t), "taken"))
	a.drain()
}

func TestShortCutLosesNothing(t *testing.T) {
	a := nodeA.start(t)
	onA := a.newSession("kept")
	b := nodeB.start(t)
	onB := rig.Session(t, b.Host, "kept")
	vmm := rig.VMMProcess(t, onA)
	startWriter(t, onA)
	rig.Output(t, appendLine(t, onB, "before"))

	mend := a.cut(t)
	cutAt := time.Now()
	calls := []*host.Cmd{appendLine(t, onA, "during-a"), appendLine(t, onB, "during-b")}
	results := make(chan error, len(calls))
	for _, call := range calls {
		go func() { results <- call.Run() }()
	}
	a.awaitLog(logSilent, 1)
	if len(results) > 0 {
		t.Fatalf("a call ended with %v while its write could not reach the server", <-results)
	}
	mend()
	t.Logf("the cut lasted %v", time.Since(cutAt).Round(time.Second))
	for range calls {
		rig.Must(t, <-results)
	}

	rig.WantOutput(t, onB, "sort /acknowledged", "before\nduring-a\nduring-b\n")
	if vmm.Exited() {
		t.Error("the VM has ended")
	}
	rig.Sleep(t, onB)
	rig.WantCleanDisk(t, rig.SessionPath(export, "kept", "disk.img"))
	rig.Must(t, b.Remove(rig.Context(t), "kept"))
	a.drain()
	b.drain()
}

// takeOver wakes a session whose owner is cut off. Until the owner's lease has ended, each try may fail with ErrUnreachable.
func (d *daemon) takeOver(name string) (s *host.Session) {
	d.t.Helper()
	ctx := rig.Context(d.t)
	rig.PollUntil(d.t, "node "+d.name+" takes the session", func() bool {
		var err error
		if s, err = d.Session(ctx, name); err == nil {
			err = s.Wake(ctx)
		}
		if err != nil {
			rig.WantKind(d.t, err, host.ErrUnreachable)
		}
		return err == nil
	})
	d.wantAwakeHere(name)
	return s
}

// flush makes the node send the server whatever it still has cached for writing.
func (n node) flush(t *testing.T) {
	t.Helper()
	volume, err := os.Open(n.volume())
	rig.Must(t, err)
	defer volume.Close()
	_ = unix.Syncfs(int(volume.Fd())) // reports the writes that have failed
}

func checksum(t *testing.T, path string) uint32 {
	t.Helper()
	file, err := os.Open(path)
	rig.Must(t, err)
	defer file.Close()
	hash := crc32.NewIEEE() // a cryptographic hash takes many seconds when emulated
	rig.Must(t, rig.ErrOf(io.Copy(hash, file)))
	return hash.Sum32()
}

func modTime(t *testing.T, path string) time.Time {
	t.Helper()
	info, err := os.Stat(path)
	rig.Must(t, err)
	return info.ModTime()
}
