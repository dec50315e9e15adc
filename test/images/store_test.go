//go:build linux

package images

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
	"github.com/waxvm/waxvm/test/internal/rig"
)

// wantStored checks that a state directory holds exactly these images, and no temporary file.
func wantStored(t *testing.T, dir string, digests ...string) {
	t.Helper()
	got, _ := filepath.Glob(filepath.Join(dir, "images", "*.img"))
	litter, _ := filepath.Glob(filepath.Join(dir, "images", ".*"))
	var want []string
	for _, digest := range digests {
		want = append(want, rig.ImagePath(dir, digest))
	}
	slices.Sort(want)
	if !slices.Equal(got, want) || len(litter) > 0 {
		t.Errorf("the store holds %q and %q, want %q", got, litter, want)
	}
}

func TestImagesLastAsLongAsTheirUsers(t *testing.T) {
	ctx, dir := rig.Context(t), t.TempDir()
	h, store := rig.OpenHost(t, host.Config{Dir: dir}), rig.OpenImages(t, dir)
	throwaway := rig.OpenHost(t, host.Config{Dir: dir, Throwaway: true})
	old, tool := rig.AddImage(t, dir, "app", filesThatSay("old")), rig.AddImage(t, dir, "tool", filesThatSay("tool"))
	rig.AddImage(t, dir, "alias", filesThatSay("old"))
	rig.Create(t, h, "a", host.Spec{Image: "app"})
	rig.Create(t, throwaway, "b", host.Spec{Image: "app", Tools: []host.ToolDisk{{Image: "tool", Path: "/t"}}})

	fresh := rig.AddImage(t, dir, "app", filesThatSay("new"))
	rig.Must(t, store.Remove("tool"))
	list, err := store.List()
	rig.Must(t, err)
	var got []string
	for _, image := range list {
		got = append(got, fmt.Sprint(image.Name, " ", image.Digest, " ", image.Size > 0, image.Users))
	}
	if want := []string{"alias " + old + " true [a throwaway/b]", "app " + fresh + " true []", " " + tool + " true [throwaway/b]"}; !slices.Equal(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
	rig.Must(t, store.Remove("alias"))
	rig.WantKind(t, store.Remove("alias"), fs.ErrNotExist, `no image "alias"`)
	wantStored(t, dir, old, tool, fresh)
	rig.Must(t, throwaway.Close())
	wantStored(t, dir, old, fresh)

	rig.Must(t, os.WriteFile(rig.SessionPath(dir, "a", "session.json"), []byte("{"), 0o600))
	rig.Must(t, store.Remove("app"))
	wantStored(t, dir, old, fresh) // the damaged session might use either image
	rig.Must(t, h.Remove(ctx, "a"))
	wantStored(t, dir)
}

func TestStoredImagesAreCopies(t *testing.T) {
	ctx, dir, file := rig.Context(t), t.TempDir(), filepath.Join(t.TempDir(), "mine.img")
	store := rig.OpenImages(t, dir)
	rig.Must(t, fixture.Disk(ctx, file, filesThatSay("mine")))
	image, err := store.Add(ctx, "mine", file)
	rig.Must(t, err)
	stored := rig.ImagePath(dir, image.Digest)
	whole, err := os.ReadFile(file)
	rig.Must(t, err)
	corrupt := slices.Clone(whole)
	corrupt[len(corrupt)/2]++
	rig.Must(t, errors.Join(os.Chmod(file, 0o644), os.WriteFile(file, corrupt, 0)))
	_, err = imagefile.Verify(ctx, stored)
	rig.Must(t, err)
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
	rig.WantKind(t, err, fs.ErrInvalid, "invalid image name")
	wantStored(t, dir, image.Digest)

	rig.Must(t, errors.Join(os.Chmod(stored, 0o644), os.WriteFile(stored, corrupt, 0)))
	rig.AddImage(t, dir, "repaired", filesThatSay("mine"))
	_, err = imagefile.Verify(ctx, stored)
	rig.Must(t, err)
}

// Locks are on open files, so these goroutines contend just as processes do.
func TestImagesUnderContention(t *testing.T) {
	ctx, dir := rig.Context(t), t.TempDir()
	h := rig.OpenHost(t, host.Config{Dir: dir})
	rig.AddImage(t, dir, "app", filesThatSay("first"))
	const rounds = 15
	var work sync.WaitGroup
	for worker := range 3 {
		store := rig.OpenImages(t, dir)
		work.Go(func() {
			for round := range rounds {
				write := func(dst string) error { return fixture.Disk(ctx, dst, filesThatSay(fmt.Sprint(round))) }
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
				_, missing := imagefile.Verify(ctx, rig.ImagePath(dir, info.ImageDigest))
				if err := errors.Join(err, missing, h.Remove(ctx, s.Name())); err != nil {
					t.Error(err)
				}
			}
		})
	}
	work.Wait()
	rig.Must(t, rig.OpenImages(t, dir).Remove("app"))
	wantStored(t, dir)
}
