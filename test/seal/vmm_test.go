//go:build linux

package seal

import (
	"fmt"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestQEMUAndItsDeviceAreConfined(t *testing.T) {
	t.Parallel()
	dir := rig.StateDir(t)
	s := rig.Create(t, rig.OpenHost(t, host.Config{Dir: dir, VMM: "qemu", Jail: "off"}), "box", host.Spec{Memory: rig.MinMemory})
	rig.WantOutput(t, s, "echo ok", "ok\n")
	record := rig.ReadVMRecord(t, rig.SessionPath(dir, "box", "vm"))
	if len(record.Processes) != 2 {
		t.Fatalf("the VM is %+v", record)
	}
	filters := func(process string) (count int) {
		_, status, _ := strings.Cut(rig.ReadText(t, "/proc/"+process+"/status"), "Seccomp_filters:")
		_, _ = fmt.Sscan(status, &count)
		return count
	}
	for _, process := range record.Processes {
		if filters(fmt.Sprint(process.PID)) <= filters("self") {
			t.Errorf("process %d has no seccomp filter of its own", process.PID)
		}
	}
}
