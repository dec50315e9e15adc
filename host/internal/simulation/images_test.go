//go:build linux

package simulation

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/engine"
	"github.com/waxvm/waxvm/rootfs"
)

// writeImage makes an image with one file.
func writeImage(dst, contents string) error {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	header := &tar.Header{Name: "file", Mode: 0o644, Size: int64(len(contents))}
	if err := errors.Join(w.WriteHeader(header), errorOf(io.WriteString(w, contents)), w.Close()); err != nil {
		return err
	}
	return errorOf(rootfs.BuildTar(context.Background(), dst, &archive, rootfs.Options{}))
}

func (w *world) addImage(name, contents string) (digest string) {
	w.t.Helper()
	image, err := w.client.Images().Build(w.t.Context(), name, func(dst string) error { return writeImage(dst, contents) })
	must(w.t, err)
	return image.Digest
}

// wantImages checks the images other than the assets, each as "NAME [USER...]".
func (w *world) wantImages(want ...string) {
	w.t.Helper()
	list, err := w.client.Images().List()
	must(w.t, err)
	var got []string
	for _, image := range list {
		seeded, _ := filepath.Glob(filepath.Join(seedImages, "*"+strings.TrimPrefix(image.Digest, "sha256:")+"*"))
		if len(seeded) == 0 {
			got = append(got, fmt.Sprint(image.Name, " ", image.Users))
		}
	}
	wantEqual(w.t, "the images", got, want)
}

func TestImageLastsAsLongAsItsNameOrItsUsers(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		ctx, store, file := t.Context(), w.client.Images(), filepath.Join(t.TempDir(), "app.img")
		must(t, writeImage(file, "contents"))
		added, err := store.Add(ctx, "app", file)
		must(t, err)
		wantEqual(t, "the digest of the same image, built", w.addImage("alias", "contents"), added.Digest)
		must(t, w.create("box", host.Spec{Image: "app"}).Snapshot(ctx, "snap", diskOnly))
		w.wantImages("alias [box snapshot/snap]", "app [box snapshot/snap]")

		must(t, errors.Join(store.Remove("app"), store.Remove("alias"), w.client.Remove(ctx, "box")))
		wantError(t, store.Remove("app"), fs.ErrNotExist, `no image "app"`)
		w.wantImages(" [snapshot/snap]")
		must(t, w.client.RemoveSnapshot(ctx, "snap"))
		w.wantImages()
	})
}

func TestRefusedImagesLeaveNothing(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		ctx, store, dir := t.Context(), w.client.Images(), t.TempDir()
		must(t, writeImage(dir+"/whole", "contents"))
		data, err := os.ReadFile(dir + "/whole")
		must(t, err)
		data[len(data)/2]++
		must(t, errors.Join(os.WriteFile(dir+"/corrupt", data, 0o600), os.WriteFile(dir+"/text", []byte("text"), 0o600)))

		wantError(t, errorOf(store.Add(ctx, "../up", dir+"/whole")), fs.ErrInvalid, "invalid image name")
		wantError(t, errorOf(store.Add(ctx, "app", dir+"/text")), nil, dir+"/text")
		wantError(t, errorOf(store.Add(ctx, "app", dir+"/corrupt")), fs.ErrInvalid, "corrupt")
		wantError(t, errorOf(store.Build(ctx, "app", func(string) error { return io.ErrShortWrite })), io.ErrShortWrite)
		w.setDiskFull(true)
		wantError(t, errorOf(store.Add(ctx, "app", dir+"/whole")), host.ErrLowDisk)
		w.wantImages()
	})
}

func TestSessionKeepsItsImageWhenTheNameMoves(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		ctx, old := t.Context(), w.addImage("app", "1")
		s := w.create("box", host.Spec{Image: "app"})
		must(t, s.Snapshot(ctx, "snap", diskOnly))
		byName := func(spec *host.Spec) { spec.ImageDigest = "" }
		w.update(s, byName)
		w.create("same", host.Spec{From: "snap", Image: "app"})

		w.addImage("app", "2")
		wantError(t, s.Update(ctx, byName), fs.ErrInvalid, `"app" has been rebuilt`)
		wantError(t, errorOf(w.client.Create(ctx, "other", host.Spec{From: "snap", Image: "app"})), fs.ErrInvalid, `"app" has been rebuilt`, "--keep PATH")

		w.update(s, func(spec *host.Spec) { spec.CPUs = 2 })
		w.update(s, func(spec *host.Spec) { *spec = host.Spec{CPUs: 3} })
		wantEqual(t, "the updated session's image", w.info(s).ImageDigest, old)
		wantEqual(t, "the image from the snapshot", w.info(w.create("kept", host.Spec{From: "snap"})).ImageDigest, old)
	})
}
