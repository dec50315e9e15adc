//go:build linux

package checkpoints

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
	"github.com/waxvm/waxvm/test/internal/treelist/listing"
)

// addTreeImage stores the image "tree", which has only the programs /list and /mix, and a tree of files in /work.
func addTreeImage(t *testing.T, h *host.Host) {
	var entries []fixture.Entry
	add := func(header tar.Header, content string) {
		header.ModTime = time.Unix(1e9, 0)
		entries = append(entries, fixture.Entry{Header: header, Content: content})
	}
	for _, name := range []string{"list", "mix"} {
		program, err := fixture.Program(rig.Context(t), "test/internal/tree"+name)
		rig.Must(t, err)
		add(tar.Header{Name: name, Mode: 0o755}, string(program))
	}
	attribute := map[string]string{"SCHILY.xattr.user.a": "from the image"}
	for i, dir := range []string{"", "a/", "a/a/", "a/a/a/", "a/a/b/", "a/b/", "b/", "b/a/", "b/a/c/", "b/c/", "c/", "c/c/"} {
		dir = "work/" + dir
		add(tar.Header{Name: dir, Mode: 0o755, Uid: i % 3, PAXRecords: attribute}, "")
		add(tar.Header{Name: dir + "a.txt", Mode: 0o644, PAXRecords: attribute}, strings.Repeat(dir+"\n", i))
		add(tar.Header{Name: dir + "binary", Mode: 0o4755, Gid: i}, strings.Repeat(dir+"\x00", 1000))
		switch i % 4 {
		case 1:
			add(tar.Header{Name: dir + "twin", Typeflag: tar.TypeLink, Linkname: "work/binary"}, "")
		case 2:
			add(tar.Header{Name: dir + "b.txt", Typeflag: tar.TypeLink, Linkname: dir + "a.txt"}, "")
		case 3:
			add(tar.Header{Name: dir + "link", Typeflag: tar.TypeSymlink, Linkname: "../a.txt"}, "")
			add(tar.Header{Name: fmt.Sprint("work/link-", i), Typeflag: tar.TypeLink, Linkname: dir + "link"}, "")
		}
	}
	rig.AddImageOf(t, h, "tree", entries)
}

// listWork lists /work in a session of the image "tree".
func listWork(t *testing.T, s *host.Session) (tree listing.Tree) {
	t.Helper()
	rig.Must(t, gob.NewDecoder(strings.NewReader(rig.Output(t, s.Command(rig.Context(t), "/list", "-gob", "/work")))).Decode(&tree))
	return tree
}

// subtree returns the part of a tree that is in one of its directories. It is empty if there is no such directory.
func subtree(tree listing.Tree, dir string) listing.Tree {
	part := listing.Tree{}
	for name, file := range tree {
		if rest, below := strings.CutPrefix(name, dir+"/"); below || dir == "." {
			part[rest] = file
		} else if name == dir && file.Mode.IsDir() {
			part["."] = file
		}
	}
	return part
}

// treeDifference says how two trees differ in anything but the identities of their files. It is empty if they don't.
func treeDifference(want, got listing.Tree) string {
	lines := func(tree listing.Tree) (all []string) {
		for _, name := range slices.Sorted(maps.Keys(tree)) {
			file := tree[name]
			file.Inode, file.Born, file.Content = 0, 0, fmt.Sprintf("%.6x", sha256.Sum256([]byte(file.Content)))
			all = append(all, fmt.Sprintf("%q %#v", name, file))
		}
		return all
	}
	return cmp.Diff(lines(want), lines(got))
}

// isOneFile reports whether two moments of a session have the same file. An overlay sets high bits in the inode numbers of the
// image's files, and a file keeps that number when it is copied up. Any other number may be used again by a later file.
func isOneFile(a, b listing.File) bool {
	return a.Inode == b.Inode && (a.Inode >= 1<<32 || a.Born == b.Born)
}

func versionAt(tree listing.Tree, name string) *host.FileVersion {
	file, ok := tree[name]
	if !ok {
		return nil
	}
	version := &host.FileVersion{Path: name, Mode: file.Mode, UID: file.UID, GID: file.GID}
	if file.Mode.IsRegular() {
		version.Size = int64(len(file.Content))
	} else {
		version.Target = file.Content
	}
	return version
}

// changesBetween compares two full listings. A file with several names can be renamed in several ways that are all right,
// so changesBetween is told which to prefer: a map from new paths to old.
func changesBetween(old, current listing.Tree, preferred map[string]string) (changes []host.Change) {
	both := maps.Clone(old)
	maps.Copy(both, current)
	inWalk := strings.NewReplacer("/", "\x00")
	names := slices.SortedFunc(maps.Keys(both), func(a, b string) int { return strings.Compare(inWalk.Replace(a), inWalk.Replace(b)) })
	if i := slices.Index(names, "."); i > 0 {
		names = slices.Insert(slices.Delete(names, i, i+1), 0, ".")
	}

	sources, renamed := map[string]string{}, map[string]bool{}
	pair := func(from, to string) {
		isRemoved := versionAt(old, from) != nil && versionAt(current, from) == nil
		isAdded := versionAt(old, to) == nil && versionAt(current, to) != nil
		if isRemoved && isAdded && !renamed[from] && sources[to] == "" && isOneFile(old[from], current[to]) {
			sources[to], renamed[from] = from, true
		}
	}
	for to, from := range preferred {
		pair(from, to)
	}
	for _, to := range names {
		if _, existed := old[to]; !existed {
			for _, from := range names {
				pair(from, to)
			}
		}
	}

	for _, name := range names {
		from, kind := name, host.Changed
		if sources[name] != "" {
			from, kind = sources[name], host.Renamed
		}
		c := host.Change{Kind: kind, Path: name, Old: versionAt(old, from), New: versionAt(current, name)}
		switch {
		case renamed[name]:
			continue
		case c.Old == nil:
			c.Kind = host.Added
		case c.New == nil:
			c.Kind = host.Removed
		default:
			c.ContentsDiffer = c.Old.Mode.IsRegular() && c.New.Mode.IsRegular() && old[from].Content != current[name].Content
			c.XattrsDiffer = !slices.Equal(old[from].Xattrs, current[name].Xattrs)
			if *c.Old == *c.New && !c.ContentsDiffer && !c.XattrsDiffer {
				continue
			}
		}
		changes = append(changes, c)
	}
	return changes
}

// wantChanges checks a diff against a comparison of two full listings.
func wantChanges(t *testing.T, s *host.Session, options host.DiffOptions, old, current listing.Tree) (got []host.Change) {
	t.Helper()
	renames := map[string]string{}
	for change, err := range s.Diff(rig.Context(t), options) {
		if err != nil {
			t.Fatalf("the diff with %+v: %v", options, err)
		}
		if got = append(got, change); change.Kind == host.Renamed {
			renames[change.Path] = change.Old.Path
		}
	}
	if diff := cmp.Diff(changesBetween(old, current, renames), got); diff != "" {
		t.Fatalf("the diff with %+v (-want +got):\n%.6000s", options, diff)
	}
	return got
}

// belowWork returns a listing of /work with the paths that its files have from the root.
func belowWork(tree listing.Tree) listing.Tree {
	moved := listing.Tree{}
	for name, file := range tree {
		moved[path.Join("work", name)] = file
	}
	return moved
}

// asInGit returns as much of a tree as a patch can hold.
func asInGit(tree listing.Tree) listing.Tree {
	held := listing.Tree{}
	for name, file := range tree {
		switch {
		case slices.Contains(strings.Split(name, "/"), ".git"):
		case file.Mode.IsRegular():
			held[name] = listing.File{Mode: 0o600 | file.Mode&0o100, Content: file.Content}
		case file.Mode.Type() == fs.ModeSymlink:
			held[name] = listing.File{Mode: fs.ModeSymlink, Content: file.Content}
		}
	}
	return held
}

// wantPatch checks that git turns a copy of the old tree into the new one.
func wantPatch(t *testing.T, s *host.Session, options host.DiffOptions, old, current listing.Tree) {
	t.Helper()
	var patch bytes.Buffer
	rig.Must(t, s.WritePatch(rig.Context(t), &patch, options))
	dir, err := os.MkdirTemp(rig.TempDir, "patched")
	rig.Must(t, err)
	defer os.RemoveAll(dir)
	writeHostTree(t, dir, asInGit(old))
	if patch.Len() > 0 {
		git := exec.CommandContext(rig.Context(t), "git", "apply", "--whitespace=nowarn")
		git.Dir, git.Stdin = dir, &patch
		git.Env = []string{"GIT_CEILING_DIRECTORIES=" + rig.TempDir, "GIT_CONFIG_NOSYSTEM=1"}
		if output, err := git.CombinedOutput(); err != nil {
			t.Fatalf("git refuses the patch with %+v: %v\n%.2000s", options, err, output)
		}
	}
	if diff := treeDifference(asInGit(current), asInGit(readHostTree(t, dir))); diff != "" {
		t.Fatalf("the patch with %+v gives another tree (-want +got):\n%.6000s", options, diff)
	}
}

func writeHostTree(t *testing.T, dir string, tree listing.Tree) {
	for name, file := range tree {
		name = filepath.Join(dir, name)
		rig.Must(t, os.MkdirAll(filepath.Dir(name), 0o700))
		if file.Mode.IsRegular() {
			rig.Must(t, os.WriteFile(name, []byte(file.Content), file.Mode))
		} else {
			rig.Must(t, os.Symlink(file.Content, name))
		}
	}
}

func readHostTree(t *testing.T, dir string) listing.Tree {
	tree := listing.Tree{}
	rig.Must(t, filepath.Walk(dir, func(name string, info fs.FileInfo, err error) error {
		if err != nil || info.IsDir() {
			return err
		}
		file := listing.File{Mode: info.Mode()}
		if file.Content, err = os.Readlink(name); errors.Is(err, syscall.EINVAL) {
			var data []byte
			data, err = os.ReadFile(name)
			file.Content = string(data)
		}
		tree[strings.TrimPrefix(name, dir+"/")] = file
		return err
	}))
	return tree
}
