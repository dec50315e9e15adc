//go:build linux

package simulation

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/waxvm/waxvm/host/internal/assets"
	"github.com/waxvm/waxvm/host/internal/images"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/rootfs"
)

var (
	scratchDir string     // holds every world's state directory
	fakeAssets assets.Dir // two tiny images, and no kernel
	seedImages string     // an image store that has those two images, for worlds to link
)

func TestMain(m *testing.M) {
	err := makeAssets()
	status := 1
	if err == nil {
		status = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, err)
	}
	os.RemoveAll(scratchDir)
	os.Exit(status)
}

func makeAssets() (err error) {
	if scratchDir, err = os.MkdirTemp("", "waxvm-simulation-"); err != nil {
		return err
	}
	fakeAssets = assets.Dir(filepath.Join(scratchDir, "assets"))
	store, err := state.OpenImages(filepath.Join(scratchDir, "seed"), runtime.GOARCH)
	if err = cmp.Or(err, os.Mkdir(string(fakeAssets), 0o700)); err != nil {
		return err
	}
	seedImages = store.Dir
	pins := store.NewPins()
	defer pins.Release()
	for file, name := range map[string]string{assets.Boot: images.BootAsset, assets.Base: "base"} {
		if err := buildImage(fakeAssets.Path(file), file); err != nil {
			return err
		}
		if _, err := pins.Asset(context.Background(), name, fakeAssets.Path(file)); err != nil {
			return err
		}
	}
	return nil
}

// buildImage makes an image with one empty file. Different file names give different digests.
func buildImage(dst, file string) error {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	if err := errors.Join(w.WriteHeader(&tar.Header{Name: file, Mode: 0o644}), w.Close()); err != nil {
		return err
	}
	_, err := rootfs.BuildTar(context.Background(), dst, &archive, rootfs.Options{})
	return err
}

// newStateDir returns a state directory whose store has the assets' images already. Copying them would be the slowest part of a test.
func newStateDir(t *testing.T) string {
	dir, err := os.MkdirTemp(scratchDir, "state-")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	entries, err := os.ReadDir(seedImages)
	must(t, errors.Join(err, os.Mkdir(filepath.Join(dir, "images"), 0o700)))
	for _, entry := range entries {
		must(t, os.Link(filepath.Join(seedImages, entry.Name()), filepath.Join(dir, "images", entry.Name())))
	}
	return dir
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
