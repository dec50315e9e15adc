//go:build linux

package test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/waxvm/waxvm/host"
)

// copyWithTar copies a state directory as a backup would: with its holes, and without its sockets.
func copyWithTar(t *testing.T, dir string) string {
	t.Helper()
	copied := t.TempDir()
	// Status 1 means that a file changed while it was read.
	const script = `{ tar -C "$0" -cS . || [ $? = 1 ]; } | tar -C "$1" -x`
	if said, err := exec.CommandContext(testContext(t), "bash", "-o", "pipefail", "-c", script, dir, copied).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, said)
	}
	return copied
}

func TestOpenAdoptsNoVMOfACopy(t *testing.T) {
	t.Parallel()
	ctx, dir := testContext(t), lastingDir(t)
	h := lastingHost(t, host.Config{Dir: dir})
	s := createNamed(t, h, "box", host.Spec{Memory: leastMemory})
	output(t, script(t, s, "touch /dev/shm/only-in-memory"))
	vmm := holdVMM(t, s)

	useACopy := func() {
		t.Helper()
		other := lastingHost(t, host.Config{Dir: copyWithTar(t, dir)})
		wantState(t, sessionNamed(t, other, "box"), host.Asleep)
		must(t, other.Remove(ctx, "box"))
		if vmm.exited() {
			t.Fatal("the copy ended the original's VM")
		}
	}
	useACopy()
	rewrite(t, sessionPath(dir, "box", "vm/vm.json"), func(record []byte) []byte { // as the first release wrote it
		return regexp.MustCompile(`,"folder":\{.*?\}`).ReplaceAll(record, nil)
	})
	useACopy()

	must(t, h.Close())
	renamed := filepath.Join(t.TempDir(), "re[named")
	must(t, os.Rename(dir, renamed))
	s = sessionNamed(t, lastingHost(t, host.Config{Dir: lasting(t, renamed)}), "box")
	if pid := vmOf(t, s).PID; pid != vmm.pid {
		t.Errorf("in the renamed directory the VMM is %d, want still %d", pid, vmm.pid)
	}
	pause(t, s)
	expect(t, s, "ls /dev/shm", "only-in-memory\n")
}
