//go:build linux && kvm

package lifecycle

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// The tests with the tag kvm need KVM and Firecracker. `make test-kvm` adds them to the rest.

// TestKVMInfo shows that the other tests of this run really used Firecracker, with or without the jail as asked.
func TestKVMInfo(t *testing.T) {
	jailed := os.Getenv("WAXVM_JAIL") != "off"
	s := rig.SharedSession(t)
	rig.WantOutput(t, s, "grep -o pci=off /proc/cmdline; cat /sys/block/vd[abc]/ro /sys/block/vda/queue/write_cache", "pci=off\n0\n1\n1\nwrite back\n")
	vm := rig.Info(t, s).VM
	if vm.VMM != "firecracker" || vm.Accel != "kvm" || vm.Jailed != jailed || !strings.Contains(vm.VMMReason, "Firecracker 1.") || vm.JailReason == "" {
		t.Errorf("got %+v, want Firecracker, with Jailed %v", vm, jailed)
	}

	got := rig.NewCLI(t, "WAXVM_VMM=", "WAXVM_ACCEL=", "WAXVM_QEMU=/nosuch").Run("doctor", "--json")
	var diagnosis struct {
		OK, Jailed bool
		VMM        string
	}
	if err := json.Unmarshal([]byte(got.Stdout), &diagnosis); err != nil || !diagnosis.OK || diagnosis.VMM != "firecracker" || diagnosis.Jailed != jailed {
		t.Errorf("left to choose, doctor gave %#v (%v)", got, err)
	}
}

func TestKVMRunsQEMUOnFirecrackersDisk(t *testing.T) {
	dir := rig.StateDir(t)
	h := rig.OpenHost(t, host.Config{Dir: dir})
	s := rig.Create(t, h, "both", host.Spec{})
	rig.WantOutput(t, s, "echo firecracker >/note", "")
	rig.Must(t, s.Sleep(rig.Context(t)))
	rig.Must(t, h.Close())

	s = rig.Session(t, rig.OpenHost(t, host.Config{Dir: dir, VMM: "qemu", Accel: "kvm"}), "both")
	rig.WantOutput(t, s, "cat /note", "firecracker\n")
	if vm := rig.Info(t, s).VM; vm.VMM != "qemu" || vm.Accel != "kvm" || vm.Jailed {
		t.Errorf("got %+v, want QEMU with KVM", vm)
	}
}
