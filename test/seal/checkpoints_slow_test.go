//go:build linux && slow

package seal

import (
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestSlowSealWithCheckpoints(t *testing.T) {
	t.Parallel()
	checkSeal(t, rig.NewSession(t, rig.SharedHost(t), host.Spec{Image: "tools", Checkpoints: 10}))
}

func TestSlowSealOutlastsDisastersWithCheckpoints(t *testing.T) {
	t.Parallel()
	checkDisasters(t, host.Spec{Checkpoints: 10})
}

// An undo ends each disaster while it is under way. A full disk is left out, because it drops checkpoints.
func TestSlowUndoEndsDisasters(t *testing.T) {
	t.Parallel()
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Image: "tools", Memory: 192 << 20, Checkpoints: 100})
	addCheckpoint(t, s, "well")
	vm := rig.VM(t, s)
	for _, d := range disasters {
		if strings.HasPrefix(d.name, "full") {
			continue
		}
		t.Run(d.name, func(t *testing.T) {
			addCheckpoint(t, s, d.name)
			culprit := d.start(t, s)
			undo(t, s, d.name)
			_ = culprit.Wait()
			rig.WantOutput(t, s, "/bin/cat /note; ls -d /proc/self", "well\n/proc/self\n")
		})
	}
	rig.WantSameVM(t, s, vm)
}

func TestSlowUndoRepairsTheImagesInit(t *testing.T) {
	t.Parallel()
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Image: "tools", Init: "/sbin/init", Checkpoints: 10})
	startLoggingUnit(t, s)
	addCheckpoint(t, s, "well")
	rig.WantOutput(t, s, "rm /lib/systemd/systemd", "")
	rig.Sleep(t, s)
	rig.WantOutput(t, s, "grep -o 'is not running' /run/waxvm/init-failure", "is not running\n")
	for range 4 { // which would be too many, if they counted as the init's crashes
		undo(t, s, "well")
		rig.WantOutput(t, s, "systemctl is-system-running --wait; cat /starts-and-stops", "running\nstart\nstart\n")
	}
	checkSealProbes(t, s)
}
