//go:build linux

package test

import (
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/rootfs/imagefile"
	"github.com/waxvm/waxvm/test/internal/fixture"
)

// seedImages gives a new state directory the image "tools", and its copy of the asset "base".
// The store would copy half a gigabyte, so this makes links in its place.
func seedImages(dir string) error {
	store := filepath.Join(dir, "images")
	if err := os.MkdirAll(store, 0o700); err != nil {
		return err
	}
	for link, built := range map[string]string{"asset-base": "assets/base.img", "name-tools": "test/tools.img"} {
		info, err := imagefile.Read(filepath.Join(binDir, built))
		if err != nil {
			return err
		}
		file := storedPath(dir, info.Digest)
		if err := os.Symlink(filepath.Join(binDir, built), file); err != nil {
			return err
		}
		if err := os.Symlink(filepath.Base(file), filepath.Join(store, link)); err != nil {
			return err
		}
	}
	return nil
}

// seededDir returns a state directory of the test's own.
func seededDir(t *testing.T) string {
	dir := t.TempDir()
	must(t, seedImages(dir))
	return dir
}

func imagesIn(t *testing.T, dir string) *host.Images {
	t.Helper()
	store, err := host.OpenImages(dir)
	must(t, err)
	return store
}

// addImage stores an image of these files in a state directory, such as stateDir, and returns its digest.
func addImage(t *testing.T, dir, name string, files fixture.Files) string {
	t.Helper()
	image, err := imagesIn(t, dir).Build(testContext(t), name, func(dst string) error { return fixture.Disk(testContext(t), dst, files) })
	must(t, err)
	return image.Digest
}

// writeImage makes an image at dst of a bare ext4 disk.
func writeImage(t *testing.T, dst string, disk io.Reader, config imagefile.Config) error {
	file, err := os.Create(dst)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := io.Copy(file, disk); err != nil {
		return err
	}
	config.Architecture = runtime.GOARCH
	_, err = imagefile.Finish(testContext(t), file, config)
	return err
}

func storedPath(dir, digest string) string {
	return filepath.Join(dir, "images", strings.TrimPrefix(digest, "sha256:")+".img")
}
