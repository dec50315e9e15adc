//go:build linux

package rig

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/rootfs"
	"github.com/waxvm/waxvm/rootfs/imagefile"
	"github.com/waxvm/waxvm/test/internal/fixture"
)

// SeedImages gives a new state directory the base image, the image "tools", and the blank VMs that [Main] has saved.
// It links to the files that make has built, because the store would copy and hash half a gigabyte for each.
func SeedImages(dir string) error { return errors.Join(linkImages(dir), seedBlank(dir)) }

func linkImages(dir string) error {
	return errors.Join(
		linkImage(dir, "asset-base", filepath.Join(BinDir, "assets/base.img")),
		SeedImage(dir, "tools", filepath.Join(BinDir, "test/tools.img")))
}

// SeedImage gives a state directory, or a project's directory in one, a link to an image file under a name.
func SeedImage(dir, name, built string) error { return linkImage(dir, "name-"+name, built) }

func linkImage(dir, link, built string) error {
	store := filepath.Join(dir, "images")
	if err := os.MkdirAll(store, 0o700); err != nil {
		return err
	}
	info, err := imagefile.Read(built)
	if err != nil {
		return err
	}
	file := ImagePath(dir, info.Digest)
	if err := os.Symlink(built, file); err != nil {
		return err
	}
	return os.Symlink(filepath.Base(file), filepath.Join(store, link))
}

// SeededDir returns a new state directory with the images of SeedImages.
func SeededDir(t *testing.T) string {
	dir := t.TempDir()
	Must(t, SeedImages(dir))
	return dir
}

// OpenImages opens the image store of a state directory.
func OpenImages(t *testing.T, dir string) *host.Images {
	t.Helper()
	store, err := host.OpenImages(dir)
	Must(t, err)
	return store
}

// AddImage stores an image of these files in a state directory, and returns its digest.
func AddImage(t *testing.T, dir, name string, files fixture.Files) string {
	t.Helper()
	image, err := OpenImages(t, dir).Build(Context(t), name, func(dst string) error { return fixture.Disk(Context(t), dst, files) })
	Must(t, err)
	return image.Digest
}

// AddImageOf stores an image of these entries through a host, and returns its digest.
func AddImageOf(t *testing.T, h *host.Host, name string, entries []fixture.Entry) string {
	t.Helper()
	image, err := h.Images().Build(Context(t), name, func(dst string) error { return fixture.DiskOf(Context(t), dst, entries) })
	Must(t, err)
	return image.Digest
}

// BuildImage stores an image in a state directory, from any source that [rootfs.Build] takes.
func BuildImage(t *testing.T, dir, name, source string) {
	t.Helper()
	_, err := OpenImages(t, dir).Build(t.Context(), name, func(dst string) error {
		return ErrOf(rootfs.Build(t.Context(), dst, source, rootfs.Options{}))
	})
	Must(t, err)
}

// DockerImage gives the shared host stock:docker, which make has built for the slow tests, and returns its name.
func DockerImage(t *testing.T) string {
	t.Helper()
	if err := SeedImage(SharedStateDir(t), "docker", filepath.Join(BinDir, "test/containers/docker.img")); !errors.Is(err, os.ErrExist) {
		Must(t, err)
	}
	return "docker"
}

// DebianWith returns the path of a cached tar of the base image with more of Debian's packages.
func DebianWith(t *testing.T, packages ...string) string {
	t.Helper()
	build := exec.CommandContext(t.Context(), Root+"/rootfs/stock/base", packages...)
	build.Stderr = t.Output()
	path, err := build.Output()
	Must(t, err)
	return strings.TrimSpace(string(path))
}

// WriteImage makes an image at dst from a bare ext4 disk. It writes the trailer as package imagefile documents it.
func WriteImage(dst string, disk io.Reader, config imagefile.Config) error {
	config.Architecture = runtime.GOARCH
	text, err := json.Marshal(config)
	if err != nil {
		return err
	}
	footer := binary.LittleEndian.AppendUint32(nil, uint32(len(text)))
	footer = binary.LittleEndian.AppendUint32(footer, 1) // the format's version
	footer = append(footer, "waxvmimg"...)
	padding := make([]byte, -(len(text)+len(footer)+sha256.Size)&4095)

	file, err := os.Create(dst)
	if err != nil {
		return err
	}
	defer file.Close()
	digest := sha256.New()
	content := io.MultiReader(disk, bytes.NewReader(slices.Concat(text, padding, footer)))
	if _, err := io.Copy(io.MultiWriter(file, digest), content); err != nil {
		return err
	}
	_, err = file.Write(digest.Sum(nil))
	return err
}

// ImagePath returns the path of a stored image's file.
func ImagePath(dir, digest string) string {
	return filepath.Join(dir, "images", strings.TrimPrefix(digest, "sha256:")+".img")
}

// AssetsWithout returns a directory with all the built assets but one. It also returns the path of the missing asset.
func AssetsWithout(t *testing.T, name string) (dir, path string) {
	t.Helper()
	dir = t.TempDir()
	Must(t, fixture.LinkAssets(dir, filepath.Join(BinDir, "assets"), name))
	return dir, filepath.Join(dir, name)
}

// AssetsWithBootImage returns a directory of assets whose boot image holds these files.
func AssetsWithBootImage(t *testing.T, files fixture.Files) string {
	t.Helper()
	dir, path := AssetsWithout(t, "boot.img")
	Must(t, fixture.Disk(Context(t), path, files))
	return dir
}

// SourceThatSays writes a program "say", which prints text, into dir. It returns dir, for use as an image's source.
func SourceThatSays(t *testing.T, dir, text string) string {
	Must(t, os.WriteFile(filepath.Join(dir, "say"), []byte("#!/bin/sh\necho "+text+"\n"), 0o755))
	return dir
}

// StockEnv returns the variables that let a user with an empty home use the real user's cache of stock images.
func StockEnv(t *testing.T) []string {
	cache, err := os.UserCacheDir()
	Must(t, err)
	env := []string{"XDG_CACHE_HOME=" + cache}
	for _, name := range []string{"WAXVM_CACHE", "WAXVM_DEBIAN_SOURCES", "WAXVM_SUDO"} {
		env = append(env, name+"="+os.Getenv(name))
	}
	return env
}
