//go:build linux

package keep

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Owners, ACLs and capabilities need a real guest. The suite lifecycle compares those.

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newTree makes a tree from entries of the forms "DIR/", "FILE: TEXT", "LINK -> TARGET" and "NAME = FILE".
func newTree(t testing.TB, entries ...string) string {
	root := t.TempDir()
	for _, entry := range entries {
		fields := strings.Fields(entry)
		name, last := root+"/"+strings.TrimSuffix(fields[0], ":"), fields[len(fields)-1]
		must(t, os.MkdirAll(path.Dir(name), 0o755))
		switch {
		case strings.Contains(entry, " -> "):
			must(t, os.Symlink(last, name))
		case strings.Contains(entry, " = "):
			must(t, os.Link(root+"/"+last, name))
		case len(fields) == 2:
			must(t, os.WriteFile(name, []byte(last), 0o644))
		}
	}
	return root
}

// wantTree checks a tree's files and links, in the forms of newTree.
func wantTree(t *testing.T, root string, want ...string) {
	t.Helper()
	var got []string
	firstNames := map[uint64]string{}
	must(t, fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		must(t, err)
		inode := info.Sys().(*syscall.Stat_t).Ino
		if target, err := os.Readlink(root + "/" + name); err == nil {
			got = append(got, name+" -> "+target)
		} else if first := firstNames[inode]; first != "" {
			got = append(got, name+" = "+first)
		} else {
			text, _ := os.ReadFile(root + "/" + name)
			got, firstNames[inode] = append(got, fmt.Sprintf("%s: %s", name, text)), name
		}
		return nil
	}))
	if !slices.Equal(got, want) {
		t.Errorf("the tree has %q, want %q", got, want)
	}
}

func TestCopyReplacesOnlyTheKeptPaths(t *testing.T) {
	outside := newTree(t, "file: outside")
	old := newTree(t, "a/file: old", "a/out -> "+outside, "b/c/twin = a/file", "b/lost: old", "d/file: old", "e: old", "lost = a/file")
	next := newTree(t, "a/deleted: new", "b/stays: new", "d -> "+outside, "e/file: new", "f: new")
	must(t, Copy(old, next, []string{"/a", "/a/file", "/b/c/twin", "/d", "/e"}))
	wantTree(t, next, "a/file: old", "a/out -> "+outside, "b/c/twin = a/file", "b/stays: new", "d/file: old", "e: old", "f: new")
	wantTree(t, outside, "file: outside")
}

func TestCopyKeepsModesAndTimes(t *testing.T) {
	old, next, then := newTree(t, "parent/dir/file: old"), newTree(t), time.Unix(1e9, 123)
	modes := map[string]fs.FileMode{"/parent": fs.ModeDir | 0o710, "/parent/dir": fs.ModeDir | fs.ModeSticky | 0o777, "/parent/dir/file": fs.ModeSetuid | 0o500}
	for name, mode := range modes {
		must(t, errors.Join(os.Chmod(old+name, mode), os.Chtimes(old+name, then, then)))
	}
	must(t, Copy(old, next, []string{"/parent/dir"}))
	for name, mode := range modes {
		info, err := os.Stat(next + name)
		must(t, err)
		if info.Mode() != mode || name != "/parent" && !info.ModTime().Equal(then) {
			t.Errorf("%s has %v and %v, want %v and %v", name, info.Mode(), info.ModTime(), mode, then)
		}
	}
}

func TestCopyFollowsNoLinkOfTheNewImage(t *testing.T) {
	outside := newTree(t)
	err := Copy(newTree(t, "lib/file: old"), newTree(t, "lib -> "+outside), []string{"/lib/file"})
	wantRefusal(t, err, `in the new image, "/lib" is a link`)
	wantTree(t, outside)
}

func wantRefusal(t *testing.T, err error, says string) {
	t.Helper()
	if _, ok := errors.AsType[Refusal](err); !ok || !strings.Contains(err.Error(), says) {
		t.Errorf("got %.300v, want a refusal that says %q", err, says)
	}
}

func TestMeasureRefuses(t *testing.T) {
	outside := newTree(t, "file: outside")
	root := newTree(t, "real/file: text", "link -> /real", "up -> ../../real", "out -> "+outside, "loop -> loop",
		"volume -> var/lib/docker/volumes/db", "deep"+strings.Repeat("/d", maxDepth)+"/")
	for paths, says := range map[string]string{
		"/missing":                     `has no "/missing"`,
		"/real /real/missing":          `has no "/real/missing"`,
		"/real/file/below":             "has no",
		"/out/file":                    "has no",
		"/loop/file":                   "has no",
		"/" + strings.Repeat("x", 256): "has no",
		"/link/file":                   `keep "/real/file" instead`,
		"/up/file":                     `keep "/real/file" instead`,
		"/link":                        `link to the directory "/real"`,
		"/volume":                      `link to the directory "/var/lib/docker/volumes/db"`,
		"/deep":                        "over 1024 directories deep",
	} {
		_, err := Measure(root, strings.Fields(paths))
		wantRefusal(t, err, says)
	}
	_, err := Measure("/", []string{"/dev/null"})
	wantRefusal(t, err, "device node")
}

func TestMeasureCountsEachFileOnce(t *testing.T) {
	root := newTree(t, "a/file: "+strings.Repeat("x", 1<<20), "a/twin = a/file", "a/sparse: x", "b/twin = a/file", "link -> a", "other: x")
	must(t, os.Truncate(root+"/a/sparse", 1<<30))
	size, err := Measure(root, []string{"/a", "/a/sparse", "/b/twin", "/link"})
	if err != nil || size.Files != 4 || size.Bytes < 1<<20 || size.Bytes > 3<<19 {
		t.Errorf("got %+v (%v), want 4 files of just over a MiB", size, err)
	}
}
