//go:build linux

package layerdiff

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/btrfs"
	"github.com/waxvm/waxvm/guest/internal/wire"
)

// A fakeStore knows only the inodes and the names that a test gives it.
type fakeStore struct {
	changed []btrfs.Inode
	names   map[uint64][]fakeName
}

type fakeName struct {
	dir        uint64
	name       string
	generation uint64
}

func (fakeStore) Inode(number uint64) (btrfs.Inode, error) {
	return btrfs.Inode{Number: number, Created: 1}, nil
}

func (s fakeStore) Changed(_ uint64, visit func(btrfs.Inode) error) (err error) {
	for i := 0; i < len(s.changed) && err == nil; i++ {
		err = visit(s.changed[i])
	}
	return err
}

func (s fakeStore) Names(number, after uint64, visit func(uint64, string) error) (err error) {
	for _, n := range s.names[number] {
		if err == nil && n.generation > after {
			err = visit(n.dir, n.name)
		}
	}
	return err
}

func (fakeStore) Extents(_ uint64, visit func(btrfs.Extent) error) error {
	return visit(btrfs.Extent{End: math.MaxInt64})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// makeLayers builds an image and two snapshots in plain directories. Each line is a verb, a path and perhaps an argument.
// A path starts with image, old or new, and the last two mean an upper layer.
func makeLayers(t *testing.T, script string) (top string) {
	top = t.TempDir()
	for _, dir := range []string{"image", "old/upper", "new/upper", "new/work/index"} {
		must(t, os.MkdirAll(top+"/"+dir, 0o755))
	}
	place := func(path string) string {
		if layer, rest, _ := strings.Cut(path, "/"); layer != "image" {
			return filepath.Join(top, layer, "upper", rest)
		}
		return filepath.Join(top, path)
	}
	handleOf := func(path string) handle {
		var stat unix.Stat_t
		must(t, unix.Lstat(place(path), &stat))
		return handle{header: [handleHeaderSize]byte{1: 0xfb}, inode: uint32(stat.Ino), generation: 7}
	}
	for line := range strings.FieldsFuncSeq(script, func(r rune) bool { return r == '\n' || r == ';' }) {
		words := append(strings.Fields(line), "")
		path, argument := place(words[1]), words[2]
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		switch words[0] {
		case "file":
			must(t, os.WriteFile(path, []byte(argument), 0o644))
		case "dir":
			must(t, os.Mkdir(path, 0o755))
		case "fifo":
			must(t, unix.Mkfifo(path, 0o644))
		case "symlink":
			must(t, os.Symlink(argument, path))
		case "link":
			must(t, os.Link(place(argument), path))
		case "private":
			must(t, os.Chmod(path, 0o700))
		case "whiteout":
			must(t, unix.Mknod(path, unix.S_IFCHR, 0))
		case "opaque", "redirect":
			must(t, errors.Join(os.MkdirAll(path, 0o755), unix.Setxattr(path, "user.overlay."+words[0], []byte(cmp.Or(argument, "y")), 0)))
		case "attribute":
			must(t, unix.Setxattr(path, "user.a", []byte(argument), 0))
		case "origin":
			h := handleOf(argument)
			must(t, unix.Setxattr(path, "user.overlay.origin", h.bytes(), 0))
		case "index":
			must(t, os.Link(path, top+"/new/work/index/"+handleOf(argument).indexName()))
		default:
			t.Fatalf("can't do %q", line)
		}
	}
	return top
}

var roomy = limits{marks: 1 << 20, listing: 1 << 20, pending: 1 << 20, renames: 1 << 20}

// compare returns the replies to a request, in words.
func compare(t *testing.T, top string, request wire.DiffRequest, l limits) (replies []string, _ error) {
	request.Old, request.New, request.Image, request.Dir = top+"/old", top+"/new", top+"/image", cmp.Or(request.Dir, "/")
	var output bytes.Buffer
	before, _ := os.ReadDir("/proc/self/fd")
	err := (&comparison{request: request, output: &output, overlayPrefix: "user.overlay.", limits: l}).run(fakeStore{}, fakeStore{})
	if after, _ := os.ReadDir("/proc/self/fd"); len(after) > len(before) {
		t.Errorf("%d descriptors are left open", len(after)-len(before))
	}
	for {
		reply, readErr := wire.ReadReply(&output, 2)
		if errors.Is(readErr, io.EOF) {
			return replies, err
		}
		must(t, readErr)
		if reply[0] == wire.DiffDifference {
			d, err := wire.UnpackDifference(reply[1])
			must(t, err)
			reply[1] = inWords(d)
		}
		replies = append(replies, reply[1])
	}
}

func inWords(d wire.Difference) string {
	words := d.Old.Path + ">" + d.New.Path
	if d.ContentsDiffer {
		words += "(contents)"
	}
	if d.AttributesDiffer {
		words += "(attributes)"
	}
	return words
}

func TestCompare(t *testing.T) {
	for _, test := range []struct {
		name, layers, dir string
		contents          bool
		want              string
	}{
		{name: "a copy that is the same", layers: "file image/d/f x; file new/d/f x; origin new/d/f image/d/f", want: "/"},
		{name: "other bytes", layers: "file image/f x; file new/f y", want: "/ f>f(contents)"},
		{name: "mode and attributes", layers: "file old/f; file new/f; attribute old/f 1; attribute new/f 2; private new/", want: "/ .>. f>f(attributes)"},
		{name: "a link's target", layers: "symlink image/l a; symlink new/l b; fifo old/p; fifo new/p", want: "/ l>l"},
		{name: "a whiteout", layers: "file image/d/e/f; file image/d.txt; whiteout new/d; whiteout new/nothing", want: "/ d> d/e> d/e/f>"},
		{name: "a whiteout that is undone", layers: "file image/d/f; whiteout old/d", want: "/ >d >d/f"},
		{name: "an opaque directory", layers: "file image/d/a; file image/d/b x; opaque new/d; file new/d/b x; file new/d/c", want: "/ d/a> >d/c"},
		{name: "a change of type", layers: "file image/a/f; file image/b; file new/a; file new/b/f", want: "/ a>a a/f> b>b >b/f"},
		{name: "the order", layers: "file new/a.b; file new/a/b; file new/B", want: "/ >B >a >a/b >a.b"},
		{
			name:   "a relative redirect",
			layers: "file image/d/z/f; file image/d/z/g; whiteout new/d/z; redirect new/d/a z; whiteout new/d/a/g",
			want:   "/ d/z>d/a d/z/f>d/a/f d/z/g>",
		},
		{
			name:   "an absolute redirect below a new directory",
			layers: "file image/a/b/f x; whiteout new/a/b; redirect new/n/c /a/b; file new/n/c/f y; origin new/n/c/f image/a/b/f",
			want:   "/ >n a/b>n/c a/b/f>n/c/f(contents)",
		},
		{
			name:   "directories that trade places",
			layers: "file image/a/f; file image/b/g; redirect new/a b; redirect new/b a",
			want:   "/ b/g>a/g a/f>b/f",
		},
		{
			name:   "a redirect through a link",
			layers: "file image/d/f; symlink image/l d; redirect new/a /l; redirect new/b /l/.",
			want:   "/ >a >b",
		},
		{
			name:   "the other names of an indexed file",
			layers: "file image/a/f x; link image/b/c/g image/a/f; file image/h; link image/i image/h; file new/a/f y; index new/a/f image/a/f",
			want:   "/ a/f>a/f(contents) b/c/g>b/c/g(contents)",
		},
		{
			name:   "a file with several names that is renamed",
			layers: "file old/a; link old/b old/a; link new/c old/a; link new/d old/a; link new/e old/a",
			want:   "/ a>c b>d >e",
		},
		{name: "a rename over a file", layers: "file old/a x; file old/b y; link new/b old/a", want: "/ a> b>b(contents)"},
		{
			name: "contents", contents: true,
			layers: "file old/a 1; file new/a 22; file new/b 3; file old/c 4; link new/d old/c; file new/e/.git/f 5; file old/.git 6; file old/z 7",
			want:   "/ a>a(contents) 1 22 >b 3 c>d >e z> 7",
		},
		{
			name: "links in the directory", dir: "/l/../e/./m/",
			layers: "symlink image/l /../../d/e; symlink image/d/e/m n; file new/d/e/n/f; dir old/d/e/n; file new/elsewhere",
			want:   "/d/e/n >f",
		},
		{name: "a directory that has become a file", dir: "/d", layers: "file image/d/f; file new/d", want: "/d .> f>"},
		{name: "a directory that was a link", dir: "/d/e", layers: "file image/x/e/f; symlink old/d x; file new/d/e/g", want: "/d/e f> >g"},
		{name: "a link that has changed", dir: "/l", layers: "file image/x/f 1; file image/y/f 2; symlink old/l x; symlink new/l y", want: "/y f>f(contents)"},
	} {
		t.Run(test.name, func(t *testing.T) {
			top := makeLayers(t, test.layers)
			for _, l := range []limits{roomy, {renames: roomy.renames}} {
				got, err := compare(t, top, wire.DiffRequest{Dir: test.dir, Contents: test.contents}, l)
				if strings.Join(got, " ") != test.want || err != nil {
					t.Errorf("with %+v: got %q, %v; want %s", l, got, err, test.want)
				}
			}
		})
	}
}

func TestRenamesPastTheLimitAreRemovalsAndAdditions(t *testing.T) {
	top := makeLayers(t, "file image/b/x; file image/b/y; whiteout new/b; redirect new/a b")
	l := roomy
	l.renames = 2*removalCost + len("b") + len("b/x")
	got, err := compare(t, top, wire.DiffRequest{}, l)
	if want := "/ b>a b/x>a/x >a/y b/y>"; strings.Join(got, " ") != want || err != nil {
		t.Errorf("got %q, %v; want %s", got, err, want)
	}
}

func TestLargeDirectoryIsListedInParts(t *testing.T) {
	var script strings.Builder
	want := []string{"/"}
	for i := range 600 {
		name := fmt.Sprintf("%03d", i)
		switch i % 3 {
		case 0:
			fmt.Fprintf(&script, "file old/%s; link new/%[1]s old/%[1]s\n", name)
		case 1:
			fmt.Fprintf(&script, "file new/%s\n", name)
			want = append(want, ">"+name)
		case 2:
			fmt.Fprintf(&script, "file image/%s; whiteout new/%[1]s\n", name)
			want = append(want, name+">")
		}
	}
	got, err := compare(t, makeLayers(t, script.String()), wire.DiffRequest{}, limits{listing: 4000, pending: 2000})
	if !slices.Equal(got, want) || err != nil {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestRefusals(t *testing.T) {
	top := makeLayers(t, "symlink new/loop loop; file new/file; symlink new/outside /proc; dir new/deep")
	root, err := os.OpenRoot(top + "/new/upper/deep")
	must(t, err)
	defer root.Close()
	must(t, root.MkdirAll(strings.Repeat(strings.Repeat("n", 255)+"/", 16), 0o755))
	for dir, step := range map[string]string{
		"/nothing": wire.StepDirectory, "/file": wire.StepDirectory, "/file/..": wire.StepDirectory, "/outside": wire.StepDirectory,
		"/" + strings.Repeat("n", 300): wire.StepDirectory, "/loop": wire.StepPath, "/": wire.StepLimit,
	} {
		_, err := compare(t, top, wire.DiffRequest{Dir: dir}, roomy)
		if failure, ok := errors.AsType[*wire.Failure](err); !ok || failure.Step != step {
			t.Errorf("%s gives %#v, want a failure in the step %q", dir, err, step)
		}
	}
	if got, err := compare(t, top, wire.DiffRequest{Dir: "/deep"}, roomy); err != nil || len(got[len(got)-1]) != len(">")+wire.MaxDiffPath {
		t.Errorf("the longest path that fits gives %v", err)
	}
}

func TestMarks(t *testing.T) {
	const shared, dir, subdir, file, whiteout, emptied = 5, 300, 301, 302, 303, 304
	st := fakeStore{
		changed: []btrfs.Inode{{Number: file, Mode: unix.S_IFREG}, {Number: whiteout, Mode: unix.S_IFCHR}, {Number: emptied, Mode: unix.S_IFDIR}},
		names: map[uint64][]fakeName{
			btrfs.TopInode: {{btrfs.TopInode, "..", 1}},
			dir:            {{btrfs.TopInode, "upper", 1}},
			subdir:         {{dir, "sub", 1}},
			file:           {{subdir, "z", 1}, {subdir, "a", 1}},
			whiteout:       {{dir, "long gone", shared}, {dir, "gone", shared + 1}},
			emptied:        {{dir, "emptied", 1}},
		},
	}
	for room, want := range map[int]string{
		1 << 20: "{false [upper] false} {false [emptied gone sub] false} {false [a z] false} {true [] false}",
		0:       strings.TrimSpace(strings.Repeat("{true [] true} ", 4)),
	} {
		m, err := findMarks(st, shared, room)
		got := fmt.Sprint(m.of(&layerDir{inode: btrfs.TopInode}), m.of(&layerDir{inode: dir}), m.of(&layerDir{inode: subdir}), m.of(&layerDir{inode: emptied}))
		if got != want || err != nil {
			t.Errorf("with room for %d bytes: got %s, %v; want %s", room, got, err, want)
		}
	}

	for i := range 100 {
		st.names[file] = append(st.names[file], fakeName{subdir, fmt.Sprint(i), 1})
	}
	m, err := findMarks(st, shared, 10*markCost)
	if err != nil || !m.of(&layerDir{inode: subdir}).has("99") || !m.of(&layerDir{inode: dir}).has("sub") || m.of(&layerDir{inode: 999}).has("a") {
		t.Errorf("with no room for names, the marks are %v (%v)", m, err)
	}
}

func TestOnlyUnsharedRangesAreRead(t *testing.T) {
	list := func(extents ...btrfs.Extent) extentList {
		return func(visit func(btrfs.Extent) error) (err error) {
			for i := 0; i < len(extents) && err == nil; i++ {
				err = visit(extents[i])
			}
			return err
		}
	}
	whole := btrfs.Extent{End: 100, Address: 1}
	for _, test := range []struct {
		name         string
		old, current extentList
		want         string
	}{
		{"shared", list(whole), list(whole), ""},
		{"holes", list(), list(), ""},
		{
			"written in the middle", list(whole),
			list(btrfs.Extent{End: 10, Address: 1}, btrfs.Extent{Start: 10, End: 20, Address: 2}, btrfs.Extent{Start: 20, End: 100, Address: 1, Offset: 20}),
			"10-20 ",
		},
		{"shifted", list(whole), list(btrfs.Extent{Start: 10, End: 100, Address: 1}), "0-10 10-100 "},
		{"past the end", list(whole), list(whole, btrfs.Extent{Start: 900, End: 2000, Address: 2}, btrfs.Extent{Start: 2000, End: 3000, Address: 3}), "900-1000 "},
		{"in the tree", list(btrfs.Extent{End: 10}), list(btrfs.Extent{End: 10}), "0-10 "},
	} {
		var got strings.Builder
		err := eachUnshared(test.old, test.current, 1000, func(start, end int64) error {
			fmt.Fprint(&got, start, "-", end, " ")
			return nil
		})
		if got.String() != test.want || err != nil {
			t.Errorf("%s: read %q, %v; want %q", test.name, got.String(), err, test.want)
		}
	}
	broken := func(func(btrfs.Extent) error) error { return unix.EIO }
	if err := eachUnshared(list(), broken, 1000, nil); !errors.Is(err, unix.EIO) {
		t.Errorf("extents that can't be read give %v", err)
	}
}

func FuzzParseIndexName(f *testing.F) {
	f.Add("00fb1d0001" + strings.Repeat("ab", 16) + "0c00000007000000")
	f.Add("#1f")
	f.Fuzz(func(t *testing.T, name string) {
		if h, ok := parseIndexName(name); ok && h.indexName() != strings.ToLower(name) {
			t.Errorf("%q is read as %q", name, h.indexName())
		}
	})
}
