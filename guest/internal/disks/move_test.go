//go:build linux

package disks

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// diskWithMove returns a disk on which the move "id" is staged. That move keeps only Docker's directory.
func diskWithMove(t *testing.T) string {
	disk := t.TempDir()
	for _, dir := range []string{
		"upper/old", "work/old", "records/calls", "containers/docker/old", "containers/containers/old",
		"moves/id/upper/new", "moves/id/work/new", "moves/id/containers", "moves/id/containerd", "moves/abandoned/upper/new",
	} {
		must(t, os.MkdirAll(disk+"/"+dir, 0o755))
	}
	return disk
}

// wantLeaves checks the paths of a tree that have nothing below them.
func wantLeaves(t *testing.T, root string, want ...string) {
	t.Helper()
	var got []string
	must(t, fs.WalkDir(os.DirFS(root), ".", func(path string, _ fs.DirEntry, err error) error {
		got = append(slices.DeleteFunc(got, func(parent string) bool { return parent == filepath.Dir(path) }), path)
		return err
	}))
	if !slices.Equal(got, want) {
		t.Errorf("the tree has %q, want %q", got, want)
	}
}

func TestMoveSettlesFromAnyStep(t *testing.T) {
	for done := range len(renamesOfMove("", "")) + 1 {
		disk := diskWithMove(t)
		for _, step := range renamesOfMove(disk, disk+"/moves/id")[:done] {
			must(t, step.do())
		}
		must(t, settleMoves(t.Context(), disk, "id"))
		wantLeaves(t, disk, "containers/docker/old", "records/calls", "upper/new", "work/new")
	}
}

func TestMoveThatWasNotCommittedIsDeleted(t *testing.T) {
	for _, committed := range []string{"", "earlier"} {
		disk := diskWithMove(t)
		must(t, settleMoves(t.Context(), disk, committed))
		wantLeaves(t, disk, "containers/containers/old", "containers/docker/old", "records/calls", "upper/old", "work/old")
	}
}

func TestMoveSettlesOnceThoughItsFilesStay(t *testing.T) {
	disk := diskWithMove(t)
	late, cancel := context.WithCancel(t.Context())
	cancel()
	must(t, settleMoves(late, disk, "id"))
	must(t, os.MkdirAll(disk+"/containers/containers/later", 0o755))
	must(t, settleMoves(t.Context(), disk, "id"))
	wantLeaves(t, disk, "containers/containers/later", "containers/docker/old", "records/calls", "upper/new", "work/new")
}

func TestRemoveTreeTakesAnyDepthAndFollowsNoLink(t *testing.T) {
	root := t.TempDir()
	must(t, os.MkdirAll(root+"/outside/file", 0o755))
	deepest := root + "/tree" + strings.Repeat("/d", 500)
	must(t, os.MkdirAll(deepest, 0o755))
	must(t, os.Symlink(root+"/outside", root+"/tree/link"))
	must(t, unix.Mkfifo(deepest+"/fifo", 0o600))
	must(t, removeTree(t.Context(), root+"/tree"))
	wantLeaves(t, root, "outside/file")
}
