//go:build linux && amd64

package compat

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/rootfs/imagefile"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// The fixture is part of a state directory that the release stored: a sleeping session, a snapshot, an image and an export.
// TestCompatState writes it. It leaves out the base image, so the test puts today's in its place. That one's packages and UUID may
// differ, so the test also takes from each disk the attribute with which the overlay refuses another image.
func TestStoredStateStillOpens(t *testing.T) {
	t.Parallel()
	c := withUpstream(rig.NewDaemonCLI(t))
	today := installation{c, rig.BinDir}
	fixture, err := filepath.Abs("testdata/state-ec674ca.tar.xz")
	rig.Must(t, err)
	base, err := imagefile.Read(filepath.Join(rig.AssetsDir, "base.img"))
	rig.Must(t, err)
	today.sh(`
		tar -C "$WAXVM_DIR" --no-same-owner -xf "$1"
		sed -i -E "s/(\"image_digest\": )\".*\"/\1\"$2\"/" "$WAXVM_DIR"/*/*/session.json
		for disk in "$WAXVM_DIR"/*/*/disk.img; do PATH=$PATH:/usr/sbin debugfs -w -R 'ea_rm /upper trusted.overlay.origin' "$disk" 2>/dev/null; done
		waxvm update sleeping $UPSTREAM`, fixture, base.Digest)
	today.wantPopulated("sleeping")

	today.sh(`waxvm create copy --from cold; waxvm import imported "$WAXVM_DIR/unused.export"`)
	for _, name := range []string{"sleeping", "copy", "imported"} {
		if got := rig.CLIJSON[rig.CLISession](c, "info", name, "--json"); got.Labels["kept"] != "yes" {
			t.Errorf("%s is %+v", name, got)
		}
	}
	today.sh(`
		waxvm snapshot rm "$(waxvm update copy --image tools --keep /root)" cold
		waxvm exec copy -- test -x /usr/bin/gdb
		expect $'once\nwritten' waxvm exec copy -- cat /root/log /root/file`)
	today.sh("waxvm update sleeping --checkpoints 3 --disk 512M; waxvm sleep sleeping")
	today.wantCheckpoints("sleeping")
	if images := c.OK("image", "ls"); !strings.Contains(images, "tool") {
		t.Errorf("the images are:\n%s", images)
	}
	if disk, err := os.Stat(rig.SessionPath(c.Dir, "copy", "disk.img")); err != nil || disk.Size() != 256<<20 {
		t.Errorf("the copy's disk is %v (%v)", disk, err)
	}
}
