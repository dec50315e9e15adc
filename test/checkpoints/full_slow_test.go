//go:build linux && slow

package checkpoints

import (
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// Btrfs keeps space for itself that grows with the number of extents, and that it still reports as available.
func TestSlowFullDiskWithManyExtents(t *testing.T) {
	t.Parallel()
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Checkpoints: 10, Disk: 1 << 30})
	rig.WantOutput(t, s, `mkdir /full; python3 -Sc '
import os
file = os.open("/scattered", os.O_WRONLY | os.O_CREAT)
for i in range(150000): os.pwrite(file, b"x", i * 8192)'; sync`, "")
	for range 4 { // each boot frees the spare space, and must get it back
		if r := rig.Try(t, rig.Script(t, s, fillers["metadata"])); !strings.Contains(r.Stderr, "No space") {
			t.Fatalf("filling the disk: %+v, %q", r.Result, r.Stderr)
		}
		rig.Sleep(t, s)
		rig.WantOutput(t, s, "grep -c ' / overlay rw' /proc/mounts", "1\n")
	}
	runAs(t, s, "clear", "rm -r /full /scattered && sync && fallocate -l 500M /again")
}
