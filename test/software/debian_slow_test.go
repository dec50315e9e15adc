//go:build linux && slow

package software

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/rootfs"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// debianWith returns the path of a cached tar of the base image with more of Debian's packages.
func debianWith(t *testing.T, packages ...string) string {
	build := exec.CommandContext(t.Context(), rig.Root+"/rootfs/stock/base", packages...)
	build.Stderr = t.Output()
	path, err := build.Output()
	rig.Must(t, err)
	return strings.TrimSpace(string(path))
}

// addImage builds an image in the shared host's store.
func addImage(t *testing.T, name, source string) {
	_, err := rig.OpenImages(t, rig.SharedStateDir(t)).Build(t.Context(), name, func(dst string) error {
		return rig.ErrOf(rootfs.Build(t.Context(), dst, source, rootfs.Options{}))
	})
	rig.Must(t, err)
}
