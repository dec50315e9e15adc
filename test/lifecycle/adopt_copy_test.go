//go:build linux

package lifecycle

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestOpenAdoptsNoVMOfACopy(t *testing.T) {
	t.Parallel()
	ctx, dir := rig.Context(t), rig.StateDir(t)
	h := rig.OpenHost(t, host.Config{Dir: dir})
	s := rig.Create(t, h, "box", host.Spec{Memory: rig.MinMemory})
	rig.Output(t, rig.Script(t, s, "touch /dev/shm/only-in-memory"))
	vmm := rig.VMMProcess(t, s)

	useACopy := func() {
		t.Helper()
		other := rig.OpenHost(t, host.Config{Dir: rig.CopyWithTar(t, dir)})
		rig.WantState(t, rig.Session(t, other, "box"), host.Asleep)
		rig.Must(t, other.Remove(ctx, "box"))
		if vmm.Exited() {
			t.Fatal("the copy ended the original's VM")
		}
	}
	useACopy()
	rig.RewriteFile(t, rig.SessionPath(dir, "box", "vm/vm.json"), func(record []byte) []byte { // the first release did not write this field
		return regexp.MustCompile(`,"folder":\{.*?\}`).ReplaceAll(record, nil)
	})
	useACopy()

	rig.CloseHost(t, h)
	renamed := filepath.Join(t.TempDir(), "re[named")
	rig.Must(t, os.Rename(dir, renamed))
	s = rig.Session(t, rig.OpenHost(t, host.Config{Dir: rig.RemoveSessionsAtEnd(t, renamed)}), "box")
	if pid := rig.VM(t, s).PID; pid != vmm.PID {
		t.Errorf("in the renamed directory the VMM is %d, want still %d", pid, vmm.PID)
	}
	rig.Pause(t, s)
	rig.WantOutput(t, s, "ls /dev/shm", "only-in-memory\n")
}
