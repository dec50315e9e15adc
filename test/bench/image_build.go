package main

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/waxvm/waxvm/rootfs"
)

// imageRounds is low because each round writes about a gigabyte.
const imageRounds = 5

// imageBuild times the build of an image from an OCI layout that holds the stock Debian tree in one gzip layer.
func imageBuild(ctx context.Context, b *bench) error {
	dir, err := os.MkdirTemp(b.scratch, "image-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	recipe, err := filepath.Abs("rootfs/stock/base")
	if err != nil {
		return err
	}
	if err := shellIn(ctx, dir, `umoci init --layout oci; umoci new --image oci:app; umoci raw add-layer --image oci:app "$("$1")"`, recipe); err != nil {
		return err
	}
	unpackAndFormat := func() (time.Duration, error) {
		syscall.Sync()
		took, err := timed(func() error {
			return shellIn(ctx, dir, `umoci unpack $([ "$(id -u)" = 0 ] || echo --rootless) --image oci:app bundle
				mke2fs -q -t ext4 -O ^has_journal -d bundle/rootfs disk.img 1G`)
		})
		return took, errors.Join(err, shellIn(ctx, dir, "chmod -R u+rwX bundle; rm -rf bundle disk.img"))
	}
	ours, theirs, err := interleave(min(b.rounds, imageRounds), buildingFrom(ctx, filepath.Join(dir, "oci")), unpackAndFormat)
	if err != nil {
		return err
	}
	b.record("image_ms", ours, "an OCI layout of Debian to an image")
	b.record("unpack_ms", theirs, "the same by `umoci unpack` and `mke2fs -d`")
	b.record("image_vs_unpack", ours.over(theirs), "lower is better")
	return nil
}

// imageScaling builds from tars of 20,000 and of 200,000 small files.
func imageScaling(ctx context.Context, b *bench) error {
	few, many := filepath.Join(b.scratch, "few.tar"), filepath.Join(b.scratch, "many.tar")
	defer os.Remove(few)
	defer os.Remove(many)
	if err := errors.Join(writeSmallFiles(few, 20_000), writeSmallFiles(many, 200_000)); err != nil {
		return err
	}
	long, short, err := interleave(min(b.rounds, imageRounds), buildingFrom(ctx, many), buildingFrom(ctx, few))
	if err != nil {
		return err
	}
	b.record("image_200k_files_ms", long, "a tar of 200,000 small files to an image")
	b.record("image_10x_files", long.over(short), "that, over the time for 20,000; 10 is linear")
	return nil
}

func buildingFrom(ctx context.Context, source string) side {
	return func() (time.Duration, error) {
		image := source + ".img"
		defer os.Remove(image)
		syscall.Sync() // so that this side doesn't wait for the other side's writes
		return timed(func() error {
			_, err := rootfs.Build(ctx, image, source, rootfs.Options{})
			return err
		})
	}
}

func writeSmallFiles(path string, count int) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	defer f.Close()
	w, content := tar.NewWriter(f), []byte(strings.Repeat("x", 512))
	for i := range count {
		if err := w.WriteHeader(&tar.Header{Name: fmt.Sprintf("lib/%d/%d", i/100, i), Mode: 0o644, Size: int64(len(content))}); err != nil {
			return err
		}
		if _, err := w.Write(content); err != nil {
			return err
		}
	}
	return w.Close()
}

func shellIn(ctx context.Context, dir, script string, args ...string) error {
	cmd := exec.CommandContext(ctx, "sh", append([]string{"-ec", "PATH=$PATH:/usr/sbin:/sbin\n" + script, "sh"}, args...)...)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", script, err, output)
	}
	return nil
}
