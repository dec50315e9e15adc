//go:build linux && amd64

package test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/rootfs/imagefile"
)

// The fixture is part of a state directory that the release's binaries stored, as TestCompatState writes it:
// a sleeping session, a snapshot, an image, and an export. It leaves out the base image, and today's stands in.
func TestStoredStateStillOpens(t *testing.T) {
	t.Parallel()
	c := newSessionCLI(t).withUpstream()
	today := operator{c, binDir}
	fixture, err := filepath.Abs("testdata/formats/state-ec674ca.tar.xz")
	must(t, err)
	base, err := imagefile.Read(filepath.Join(assetsDir, "base.img"))
	must(t, err)
	today.sh(`
		tar -C "$WAXVM_DIR" --no-same-owner -xf "$1"
		sed -i -E "s/(\"image_digest\": )\".*\"/\1\"$2\"/" "$WAXVM_DIR"/*/*/session.json
		waxvm update sleeping $UPSTREAM`, fixture, base.Digest)
	today.wantFilled("sleeping")

	today.sh(`waxvm create copy --from cold; waxvm import imported "$WAXVM_DIR/unused.export"`)
	for _, name := range []string{"sleeping", "copy", "imported"} {
		if got := cliJSON[cliSession](c, "info", name, "--json"); got.Labels["kept"] != "yes" {
			t.Errorf("%s is %+v", name, got)
		}
	}
	c.ok("snapshot", "rm", "cold")
	if images := c.ok("image", "ls"); !strings.Contains(images, "tool") {
		t.Errorf("the images are:\n%s", images)
	}
	if disk, err := os.Stat(sessionPath(c.dir, "copy", "disk.img")); err != nil || disk.Size() != 256<<20 {
		t.Errorf("the copy's disk is %v (%v)", disk, err)
	}
}
