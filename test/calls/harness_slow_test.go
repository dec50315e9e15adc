//go:build linux && slow

package calls

import (
	"fmt"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// The delay between restarts begins at 0.1 seconds and doubles. A slow machine only makes it longer.
func TestSlowHarnessBacksOff(t *testing.T) {
	t.Parallel()
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Harness: []string{"sh", "-c", "cat /proc/uptime >>/root/starts; exit 1"}})
	starts := rig.Output(t, rig.Script(t, s, `until [ "$(grep -cs . /root/starts)" -ge 6 ]; do sleep 0.2; done 2>/dev/null; sed -n '1p;6p' /root/starts`))
	var first, sixth, idle float64
	_, err := fmt.Sscan(starts, &first, &idle, &sixth)
	rig.Must(t, err)
	if sixth-first < 3 {
		t.Errorf("five restarts took %.2fs, want 3.1s or more", sixth-first)
	}
}
