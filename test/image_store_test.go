//go:build linux

package test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/rootfs/imagefile"
	"github.com/waxvm/waxvm/test/internal/fixture"
)

// wantStored checks which images' files a state directory holds, and that no scratch is among them.
func wantStored(t *testing.T, dir string, digests ...string) {
	t.Helper()
	got, _ := filepath.Glob(filepath.Join(dir, "images", "*.img"))
	litter, _ := filepath.Glob(filepath.Join(dir, "images", ".*"))
	var want []string
	for _, digest := range digests {
		want = append(want, storedPath(dir, digest))
	}
	if slices.Sort(want); !slices.Equal(got, want) || len(litter) > 0 {
		t.Errorf("the store holds %q and %q, want %q", got, litter, want)
	}
}

func TestImagesLastAsLongAsTheirUsers(t *testing.T) {
	ctx, dir := testContext(t), t.TempDir()
	h, store := lastingHost(t, host.Config{Dir: dir}), imagesIn(t, dir)
	throwaway := lastingHost(t, host.Config{Dir: dir, Throwaway: true})
	old, tool := addImage(t, dir, "app", saying("old")), addImage(t, dir, "tool", saying("tool"))
	addImage(t, dir, "alias", saying("old"))
	createNamed(t, h, "a", host.Spec{Image: "app"})
	createNamed(t, throwaway, "b", host.Spec{Image: "app", Tools: []host.ToolDisk{{Image: "tool", Path: "/t"}}})

	fresh := addImage(t, dir, "app", saying("new"))
	must(t, store.Remove("tool"))
	list, err := store.List()
	must(t, err)
	var got []string
	for _, image := range list {
		got = append(got, fmt.Sprint(image.Name, " ", image.Digest, " ", image.Size > 0, image.Users))
	}
	if want := []string{"alias " + old + " true [a throwaway/b]", "app " + fresh + " true []", " " + tool + " true [throwaway/b]"}; !slices.Equal(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
	must(t, store.Remove("alias"))
	wantKind(t, store.Remove("alias"), fs.ErrNotExist, `no image "alias"`)
	wantStored(t, dir, old, tool, fresh)
	must(t, throwaway.Close())
	wantStored(t, dir, old, fresh)

	must(t, os.WriteFile(sessionPath(dir, "a", "session.json"), []byte("{"), 0o600))
	must(t, store.Remove("app"))
	wantStored(t, dir, old, fresh) // a damaged session may need either
	must(t, h.Remove(ctx, "a"))
	wantStored(t, dir)
}

func TestStoredImagesAreCopies(t *testing.T) {
	ctx, dir, file := testContext(t), t.TempDir(), filepath.Join(t.TempDir(), "mine.img")
	store := imagesIn(t, dir)
	must(t, fixture.Disk(ctx, file, saying("mine")))
	image, err := store.Add(ctx, "mine", file)
	must(t, err)
	stored := storedPath(dir, image.Digest)
	whole, err := os.ReadFile(file)
	must(t, err)
	corrupt := slices.Clone(whole)
	corrupt[len(corrupt)/2]++
	must(t, errors.Join(os.Chmod(file, 0o644), os.WriteFile(file, corrupt, 0)))
	_, err = imagefile.Verify(ctx, stored)
	must(t, err)
	if info, err := os.Stat(stored); err != nil || info.Mode() != 0o444 {
		t.Errorf("the stored file is %v (%v), want mode 0444", info, err)
	}

	if _, err := store.Add(ctx, "bad", file); err == nil || !strings.Contains(err.Error(), "corrupt") {
		t.Errorf("adding a corrupt file: %v", err)
	}
	if _, err := store.Build(t.Context(), "link", func(dst string) error { return os.Link(file, dst) }); err == nil {
		t.Error("the store took a link to a file outside it")
	}
	_, err = store.Add(ctx, "../up", file)
	wantKind(t, err, fs.ErrInvalid, "invalid image name")
	wantStored(t, dir, image.Digest)

	must(t, errors.Join(os.Chmod(stored, 0o644), os.WriteFile(stored, corrupt, 0)))
	addImage(t, dir, "mended", saying("mine"))
	_, err = imagefile.Verify(ctx, stored)
	must(t, err)
}

// Locks are on open files, so these goroutines contend just as processes do.
func TestImagesUnderContention(t *testing.T) {
	ctx, dir := testContext(t), t.TempDir()
	h := lastingHost(t, host.Config{Dir: dir})
	addImage(t, dir, "app", saying("first"))
	const rounds = 15
	var work sync.WaitGroup
	for worker := range 3 {
		store := imagesIn(t, dir)
		work.Go(func() {
			for round := range rounds {
				write := func(dst string) error { return fixture.Disk(ctx, dst, saying(fmt.Sprint(round))) }
				_, err := store.Build(t.Context(), "app", write)
				_, again := store.Build(t.Context(), fmt.Sprint("own-", worker), write)
				if err := errors.Join(err, again, store.Remove(fmt.Sprint("own-", worker))); err != nil {
					t.Error(err)
				}
			}
		})
		work.Go(func() {
			for range rounds {
				s, err := h.Create(ctx, fmt.Sprint("user-", worker), host.Spec{Image: "app", Disk: 256 << 20})
				if err != nil {
					t.Error(err)
					return
				}
				info, err := s.Info(ctx)
				_, missing := imagefile.Verify(ctx, storedPath(dir, info.ImageDigest))
				if err := errors.Join(err, missing, h.Remove(ctx, s.Name())); err != nil {
					t.Error(err)
				}
			}
		})
	}
	work.Wait()
	must(t, imagesIn(t, dir).Remove("app"))
	wantStored(t, dir)
}

func TestBadToolDisksAreRefused(t *testing.T) {
	for paths, says := range map[string]string{
		"opt": "name a directory", "/": "name a directory", "/a/..": "name a directory", "/a\x00b": "name a directory",
		"/" + strings.Repeat("a", 255): "255 bytes",
		"/proc":                        "overlap", "/dev/x": "overlap", "/opt/../run/waxvm": "overlap",
		"/a /a/": "overlap", "/a /a/b": "overlap", "/a/b /a": "overlap",
		"/1 /2 /3 /4 /5 /6 /7 /8 /9": "limit of 8",
	} {
		var spec host.Spec
		for path := range strings.FieldsSeq(paths) {
			spec.Tools = append(spec.Tools, host.ToolDisk{Image: "tools", Path: path})
		}
		_, err := theHost.Create(testContext(t), "refused", spec)
		wantKind(t, err, fs.ErrInvalid, says)
	}
	_, err := theHost.Create(testContext(t), "refused", host.Spec{Tools: []host.ToolDisk{{Image: "tools", Path: "/a"}, {Image: "nope", Path: "/ab"}}})
	wantKind(t, err, fs.ErrNotExist, `no image "nope"`)
}
