//go:build linux

package images

import (
	"errors"
	"io/fs"
	"runtime"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/waxvm/waxvm/rootfs/imagefile"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestRunWithoutACommandRunsTheImages(t *testing.T) {
	t.Parallel()
	c := rig.NewDaemonCLI(t)
	addBaseWith(t, c.Dir, "app", imagefile.Config{Entrypoint: []string{"printf", "<%s>"}, Cmd: []string{"two words", "$HOME"}})
	c.WantOutput("<two words><$HOME>", "run", "--image", "app")
	c.WantOutput("given\n", "run", "--image", "app", "echo", "given")
	c.Run("run", "--image", "base").WantFailure(t, 125, "the image has no Entrypoint or Cmd")
}

func TestHostTellsAnImagesSettings(t *testing.T) {
	t.Parallel()
	ctx, store := rig.Context(t), rig.SharedHost(t).Images()
	want := imagefile.Config{
		Env: []string{"A=1"}, User: "u", WorkingDir: "/w", Entrypoint: []string{"e"}, Cmd: []string{"c", ""},
		Init: "/i", Containers: true, CPUs: 3, Memory: 5 << 30,
	}
	addBaseWith(t, rig.SharedStateDir(t), "described", want)
	byName, err := store.Get(ctx, "described")
	rig.Must(t, err)
	byDigest, err := store.Get(ctx, byName.Digest)
	rig.Must(t, err)
	want.Architecture = runtime.GOARCH
	if diff := cmp.Diff(&want, byName.Config) + cmp.Diff(byName, byDigest); diff != "" {
		t.Error(diff)
	}
	if _, err := store.Get(ctx, "missing"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing image: %v", err)
	}
}
