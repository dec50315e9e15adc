//go:build linux && slow

package lifecycle

import (
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestSlowNoCallIsLostOrRepeated(t *testing.T) { callThroughFaults(t, 200, 6) }

func TestSlowPauseKeepsProcesses(t *testing.T) { pauseRepeatedly(t, 20) }

func TestSlowSnapshotLeavesItsSourceRunning(t *testing.T) { snapshotRepeatedly(t, 20) }

func TestSlowPoweroffIsNoCrash(t *testing.T) {
	t.Parallel()
	seen := newEvents()
	s := rig.Create(t, rig.OpenHost(t, host.Config{OnEvent: seen.hook}), "box", host.Spec{Image: "tools", Init: "/sbin/init"})
	rig.Try(t, rig.Script(t, s, "poweroff -f"))
	seen.wantNext(t, "box", host.SessionWoke, "")
	seen.wantNext(t, "box", host.SessionSlept, "by itself")
}
