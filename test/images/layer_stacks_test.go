//go:build linux && !kvm

package images

import (
	"archive/tar"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

const stackLayers = 4

// One image holds all the generated stacks of layers, so one boot checks them all. Each stack's directory is named after its seed.
func TestImageBuildEqualsUmoci(t *testing.T) {
	t.Parallel()
	const stacks = 200
	var layers [stackLayers][]fixture.Entry
	for seed := range stacks {
		for i, layer := range layerStacks(fmt.Sprint("stacks/", seed)).Example(seed) {
			layers[i] = append(layers[i], layer...)
		}
	}
	w := newWorkspace(t)
	rig.Must(t, fixture.Build(rig.Context(t), w.path("treelist"), "test/internal/treelist"))
	w.sh("tar -cf layer.tar --owner=0 --group=0 treelist && umoci raw add-layer --image oci:app layer.tar")
	w.addLayer(fixture.Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: "stacks", Mode: 0o755}})
	for _, layer := range layers {
		w.addLayer(layer...)
	}
	w.build("oci")

	unpack := []string{"sh", "-ec", `trap 'rm -rf bundle' EXIT; umoci unpack --image oci:app bundle >&2; ./treelist bundle/rootfs/stacks`}
	if os.Geteuid() != 0 {
		unpack = append(rig.UnshareUser("--map-auto"), unpack...)
	}
	want := strings.Split(w.run(w.command(unpack...)), "\n")
	got := strings.Split(rig.Output(t, w.boot().Command(rig.Context(t), "/treelist", "/stacks")), "\n")
	if len(want) < 3*stacks {
		t.Errorf("the stacks left only %d files to compare", len(want))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the guest's tree differs from umoci's (-umoci +guest):\n%.4000s", diff)
	}
}

// A stackModel knows just enough of the tree to draw entries that are valid in it.
type stackModel struct {
	*rapid.T
	files map[string]tar.Header // keyed by path, with symbolic links resolved
}

func layerStacks(root string) *rapid.Generator[[][]fixture.Entry] {
	return rapid.Custom(func(t *rapid.T) (layers [][]fixture.Entry) {
		m := stackModel{t, map[string]tar.Header{root: {Typeflag: tar.TypeDir}}}
		for range stackLayers {
			layers = append(layers, m.layer())
		}
		layers[0] = slices.Insert(layers[0], 0, fixture.Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: root, Mode: 0o755}})
		return layers
	})
}

func drawOne[T any](m stackModel, choices ...T) T { return rapid.SampledFrom(choices).Draw(m.T, "") }

// layer draws removals and then additions. A whiteout may come at either end of the tar.
func (m stackModel) layer() (entries []fixture.Entry) {
	var late []fixture.Entry
	for range drawOne(m, 1, 0, 2) {
		dir, name := drawOne(m, m.paths(true)...), drawOne(m, "a", "b", "c", ".wh..opq")
		if name == ".wh..opq" {
			m.removeUnder(dir)
		} else {
			m.removeUnder(dir + "/" + name)
			delete(m.files, dir+"/"+name)
		}
		late = append(late, layerFile(dir+"/.wh."+name, ""))
	}
	for range drawOne(m, 8, 4, 12, 0) {
		entries = append(entries, m.addition())
	}
	for _, whiteout := range late {
		if m.files[path.Dir(whiteout.Name)].Typeflag == tar.TypeDir && drawOne(m, true, false) {
			entries = append(entries, whiteout)
		} else {
			entries = slices.Insert(entries, 0, whiteout)
		}
	}
	return entries
}

func (m stackModel) addition() fixture.Entry {
	dir, name := drawOne(m, m.paths(true)...), drawOne(m, "a", "b", "c", "caf\xe9")
	at := dir + "/" + name
	e := fixture.Entry{Header: tar.Header{
		Typeflag: drawOne[byte](m, tar.TypeDir, tar.TypeReg, tar.TypeLink, tar.TypeSymlink, tar.TypeDir, tar.TypeReg, tar.TypeFifo),
		Name:     drawOne(m, m.aliases(dir)...) + "/" + name,
		Mode:     drawOne[int64](m, 0o755, 0o600, 0o4755, 0o2750, 0o1777, 0),
		Uid:      drawOne(m, 0, 1000, 1234),
		Gid:      drawOne(m, 0, 5678),
		ModTime:  time.Unix(rapid.Int64Range(1, 1<<31-1).Draw(m.T, ""), drawOne[int64](m, 0, 123456789)),
	}}
	targets := slices.DeleteFunc(m.paths(false), func(p string) bool { return strings.HasPrefix(p+"/", at+"/") })
	if e.Typeflag == tar.TypeLink && len(targets) == 0 {
		e.Typeflag = tar.TypeReg
	}
	result := e.Header
	switch e.Typeflag {
	case tar.TypeLink:
		e.Linkname = drawOne(m, targets...)
		result = m.files[e.Linkname]
	case tar.TypeSymlink:
		target := drawOne(m, m.paths(true)...)
		relative, _ := filepath.Rel(dir, target)
		e.Linkname = drawOne(m, "/"+target, relative, strings.Repeat("../", 30)+target)
		result = e.Header
	case tar.TypeReg:
		e.Content = strings.Repeat(fmt.Sprint(e.ModTime.Unix()%10), drawOne(m, 5, 0, 4096, 9000))
		fallthrough
	case tar.TypeDir:
		e.PAXRecords = drawOne(m, nil,
			map[string]string{"SCHILY.xattr.user.a": "1"},
			map[string]string{"SCHILY.xattr.user.b": strings.Repeat("\x00\xff", 100), "SCHILY.xattr.user.c": "3"})
	}
	if e.Typeflag != tar.TypeDir {
		m.removeUnder(at)
	}
	m.files[at] = result
	return e
}

// paths lists the directories if directories is true, and otherwise all the other files.
func (m stackModel) paths(directories bool) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(m.files)), func(p string) bool { return (m.files[p].Typeflag == tar.TypeDir) != directories })
}

// aliases lists the symbolic links that lead to dir, and dir itself.
func (m stackModel) aliases(dir string) (names []string) {
	for _, link := range m.paths(false) {
		target := m.files[link].Linkname
		if !path.IsAbs(target) {
			target = path.Join("/", path.Dir(link), target)
		}
		if m.files[link].Typeflag == tar.TypeSymlink && target == "/"+dir {
			names = append(names, link)
		}
	}
	return append(names, dir)
}

func (m stackModel) removeUnder(dir string) {
	maps.DeleteFunc(m.files, func(p string, _ tar.Header) bool { return strings.HasPrefix(p, dir+"/") })
}
