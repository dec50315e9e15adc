//go:build linux && slow

package images

import (
	"path/filepath"
	"testing"

	"github.com/waxvm/waxvm/rootfs"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// Each build has a cache of its own, so each installs Debian anew, from the same mirror.
func TestSlowStockImageIsReproducible(t *testing.T) {
	var digests [2]string
	for i := range digests {
		t.Setenv("WAXVM_CACHE", t.TempDir())
		info, err := rootfs.Build(t.Context(), filepath.Join(t.TempDir(), "base.img"), "stock:base", rootfs.Options{})
		rig.Must(t, err)
		digests[i] = info.Digest
	}
	if digests[0] != digests[1] {
		t.Errorf("two builds gave %s and %s", digests[0], digests[1])
	}
}
