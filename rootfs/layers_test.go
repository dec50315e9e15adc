//go:build !quick

package rootfs_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/rootfs"
	"github.com/waxvm/waxvm/rootfs/imagefile"
)

func TestWhiteoutsHideOnlyLowerLayers(t *testing.T) {
	d := buildFrom(t, layoutOf(
		archive(t, file("gone", ""), file("d/old", ""), file("d/sub/old", ""), file("e/old", ""), file("usr/lib/old", ""), symlink("lib", "/usr/lib")),
		archive(t,
			file("d/sub/new", ""), file("d/.wh..wh..opq", ""),
			file("e/new", ""), file(".wh.e", ""),
			file("same", ""), file(".wh.same", ""),
			file(".wh.gone", ""), file("lib/.wh.old", ""), file("never/.wh.was", ""), file("same/.wh.was", ""),
			file(".wh..wh.plnk/1.2", "aufs"), hardLink("shared", ".wh..wh.plnk/1.2")),
	).directory(t))
	d.lists("/", "d", "e", "lib", "same", "shared", "usr")
	d.lists("d", "sub")
	d.lists("d/sub", "new")
	d.lists("e", "new")
	d.lists("usr/lib")
	d.holds("shared", "aufs")
}

func TestReplacedFilesTakeNoSpace(t *testing.T) {
	kept := []entry{file("a", strings.Repeat("a", 3<<20)), file("b", "b")}
	dead := strings.Repeat("dead", 5000)
	stacked := layoutOf(
		archive(t, file("gone", "x")),
		archive(t, file("b", dead), kept[0], file("c", dead), file(".wh..wh..opq", "")),
		archive(t, kept[1], file(".wh.c", "")))
	if !bytes.Equal(buildFrom(t, stacked.directory(t)).bytes(), buildFrom(t, layoutOf(archive(t, kept...)).directory(t)).bytes()) {
		t.Error("the image differs from one that never had the files")
	}
}

func TestDropsWhatAnOverlayWouldObey(t *testing.T) {
	d := build(t, device("hole", tar.TypeChar, 0, 0), hardLink("d/hole", "hole"),
		dir("d", 0o755).with(xattr+"trusted.overlay.redirect", "/etc", xattr+"security.selinux", "label", xattr+"trusted.kept", "1"))
	d.lists("/", "d")
	d.lists("d")
	if got := strings.Fields(d.debugfs("ea_list d")); len(got) != 6 || got[2] != "trusted.kept" {
		t.Errorf("the attributes are %q", got)
	}
}

func TestEveryFormOfAnImageGivesTheSameBytes(t *testing.T) {
	lower, upper := archive(t, file("a", "1"), file("b", "2")), archive(t, file(".wh.a", ""))
	upper = upper[:512] // as from builders that write no end marker
	tars, config := [][]byte{lower, upper, lower}, configJSON(runtime.GOARCH, lower, upper, lower)
	plain, mixed, nested := layoutOf(tars...), layout{}, layout{}
	mixed.listing(mixed.addManifest(config, compressed(t, lower, "gzip"), compressed(t, upper, "zstd"), compressed(t, lower, "xz")))
	nested.listing(
		nested.add(indexJSON(nested.addImage("s390x", upper), nested.addImage(runtime.GOARCH, tars...))).tagged("docker.io/library/app:1"),
		nested.addImage(runtime.GOARCH, upper).tagged("other"))
	oldSave := layout{"config.json": config, "1/layer.tar": lower, "2/layer.tar": upper,
		"manifest.json": []byte(`[{"Config":"config.json","Layers":["1/layer.tar","2/layer.tar","3/layer.tar"]}]`)}
	newSave := layout{}.listing(descriptor{Digest: digestOf([]byte("left out"))})
	newSave["manifest.json"] = []byte(`[{"Config":"` + newSave.add(config).path() + `","Layers":["` +
		newSave.add(lower).path() + `","` + newSave.add(upper).path() + `","` + newSave.add(lower).path() + `"]}]`)

	want := buildFrom(t, plain.directory(t))
	for form, source := range map[string]string{
		"compressed layers":    mixed.directory(t),
		"a compressed tar":     saved(t, compressed(t, mixed.tar(t), "gzip")),
		"a tag in a directory": nested.directory(t) + ":app:1",
		"a tag in a tar":       saved(t, nested.tar(t)) + ":app:1",
		"old docker save":      saved(t, oldSave.tar(t, symlink("3/layer.tar", "../1/layer.tar"))),
		"new docker save":      saved(t, newSave.tar(t)),
		"an image file":        want.path,
	} {
		if !bytes.Equal(buildFrom(t, source).bytes(), want.bytes()) {
			t.Errorf("%s gives other bytes", form)
		}
	}
	info, err := imagefile.Verify(t.Context(), want.path)
	settings := imagefile.Config{
		Architecture: runtime.GOARCH, Env: []string{"A=1"}, User: "1000:1000", WorkingDir: "/app",
		Entrypoint: []string{"env"}, Cmd: []string{"ls", "-l"},
	}
	if err != nil || !reflect.DeepEqual(info.Config, settings) {
		t.Errorf("got %+v, %v", info, err)
	}
	refuseSource(t, nested.directory(t), "several images", "docker.io/library/app:1, other")
	refuseSource(t, nested.directory(t)+":2", `no image tagged "2"`)
}

func TestTagsThatEndAlike(t *testing.T) {
	l := layout{}
	named := func(tag, name string) descriptor {
		return l.addImage(runtime.GOARCH, archive(t, file(name, ""))).tagged(tag)
	}
	dir := l.listing(named("team/app:1", "team"), named("app:1", "plain"), named("a/db:1", "a"), named("b/db:1", "b")).directory(t)
	buildFrom(t, dir+":app:1").lists("/", "plain")
	refuseSource(t, dir+":db:1", "several images", `"a/db:1, b/db:1"`)
}

func TestRefusesBadImages(t *testing.T) {
	good, tar := archive(t, file("ok", "")), archive(t, file("big", strings.Repeat("content", 1000)))
	zipped := compressed(t, tar, "gzip")
	with := func(blob, stored []byte) string {
		l := layout{}
		l.listing(l.addManifest(configJSON(runtime.GOARCH, good, tar), good, blob))[l.add(blob).path()] = stored
		return l.directory(t)
	}
	changed := bytes.Replace(tar, []byte("content"), []byte("changed"), 1)
	corrupt := slices.Concat(zipped[:len(zipped)-8], make([]byte, 8))
	const second = "layer 2 of 2 (sha256:"
	refuseSource(t, with(tar, tar[:2000]), second, `entry "big": it is truncated`)
	refuseSource(t, with(tar, tar[:len(tar)-1024]), second, "truncated")
	refuseSource(t, with(zipped, zipped[:len(zipped)-4]), second, "truncated")
	refuseSource(t, with(zipped[:60], zipped[:60]), second, "truncated")
	refuseSource(t, with(corrupt, corrupt), second, "gzip data is corrupt")
	refuseSource(t, with(tar, changed), second, "its digest is "+digestOf(changed))
	refuseSource(t, with(changed, changed), second, "its diff ID is "+digestOf(changed))
	refuseSource(t, with(tar, slices.Concat(tar, good)), second, "longer than")
	refuseSource(t, layoutOf(good, archive(t, file("../.wh.x", ""))).directory(t), second, `entry "../.wh.x": the path climbs out`)
	refuseSource(t, layoutOf(good, archive(t, file("d/.wh...", ""))).directory(t), second, "name a file")
	refuseSource(t, layoutOf(slices.Repeat([][]byte{good}, 501)...).directory(t), "limit of 500")
	refuseSource(t, layout{"manifest.json": []byte(`[{"Config":"../c"}]`)}.directory(t), "climbs out")
	refuseSource(t, layout{}.listing().directory(t), "no container image")
}

var otherCPU = map[string]string{"amd64": "arm64", "arm64": "amd64"}[runtime.GOARCH]

func TestPlatform(t *testing.T) {
	tar, l := archive(t), layout{}
	foreign := newDisk(t)
	indexed := l.listing(l.addImage(otherCPU, tar)).directory(t)
	unmarked := l.listing(l.addManifest(configJSON(otherCPU, tar), tar)).directory(t)
	for _, source := range []string{indexed, unmarked, foreign.path} {
		_, err := rootfs.Build(t.Context(), newDisk(t).path, source, rootfs.Options{})
		if !errors.Is(err, imagefile.ErrArchitecture) || !strings.Contains(err.Error(), otherCPU) {
			t.Errorf("got %v", err)
		}
		if info, err := rootfs.Build(t.Context(), foreign.path, source, rootfs.Options{Platform: "linux/" + otherCPU}); err != nil || info.Config.Architecture != otherCPU {
			t.Errorf("got %+v, %v", info, err)
		}
	}
	for _, platform := range []string{"linux/aarch64", "linux/x86_64", "linux/s390x", "darwin/arm64", "arm64"} {
		_, err := rootfs.Build(t.Context(), newDisk(t).path, t.TempDir(), rootfs.Options{Platform: platform})
		if err == nil || !strings.Contains(err.Error(), "write linux/amd64 or linux/arm64") {
			t.Errorf("%s: got %v", platform, err)
		}
	}
}

func TestProgress(t *testing.T) {
	tar := archive(t, file("f", "content"))
	last := map[string]rootfs.Progress{}
	_, err := rootfs.Build(t.Context(), newDisk(t).path, layoutOf(tar, tar).directory(t), rootfs.Options{Progress: func(p rootfs.Progress) { last[p.Step] = p }})
	must(t, err)
	for _, step := range []string{"layer 1 of 2", "layer 2 of 2"} {
		if p := last[step]; p.Done != int64(len(tar)) || p.Total != p.Done {
			t.Errorf("%s ended at %+v", step, p)
		}
	}
}

// FuzzLayout varies a layout's JSON documents. It requires that Build accepts the valid seeds, and that whatever
// it accepts makes a sound disk.
func FuzzLayout(f *testing.F) {
	tar := archive(f, file("d/f", "content"))
	seed := layout{}
	image := seed.addImage(runtime.GOARCH, tar)
	valid := [][3]string{
		{`[{"Config":"config","Layers":["layer"]}]`, "{}", string(configJSON(runtime.GOARCH, tar))},
		{"", string(seed[image.path()]), ""},
	}
	for _, documents := range valid {
		f.Add([]byte(documents[0]), []byte(documents[1]), []byte(documents[2]))
	}
	f.Fuzz(func(t *testing.T, saved, manifest, config []byte) {
		l := layoutOf(tar)
		l.listing(l.add(manifest))
		l["manifest.json"], l["config"], l["layer"] = saved, config, tar
		d := newDisk(t)
		if err := d.buildTar(t.Context(), l.tar(t)); err == nil {
			d.check()
		} else if slices.Contains(valid, [3]string{string(saved), string(manifest), string(config)}) {
			t.Fatalf("a valid layout was refused: %v", err)
		}
	})
}
