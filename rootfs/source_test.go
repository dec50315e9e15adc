//go:build unix && !quick

package rootfs_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"go.uber.org/goleak"

	"github.com/waxvm/waxvm/rootfs"
)

func TestKindsOfSource(t *testing.T) {
	image, tar := build(t).bytes(), archive(t)
	t.Chdir(layout{
		"debian/f": nil, "team/app": tar, "a.tar": tar, `C:\a.tar`: tar, "built": image, "cut": image[:4096], "oci/oci-layout": nil,
	}.directory(t))
	for want, sources := range map[string][]string{
		"local":   {"debian", "oci:v1", "team/app", "a.tar:app:1", `C:\a.tar:app:1`, "built", "cut"},
		"named":   {"stock:base", "debian:13", "team/other", "localhost:5000/a.tar"},
		"missing": {"", "ubuntu", "./team/other", "out/root.tar", "b.tar:v1", `C:\app`, "c:/app", `out\app`},
	} {
		for _, source := range sources {
			key, local, err := rootfs.CacheKey(source, rootfs.Options{})
			if missing := want == "missing"; local != (want == "local") || (key == "") != missing || errors.Is(err, fs.ErrNotExist) != missing {
				t.Errorf("%q has the key %q and local is %t (%v), want it %s", source, key, local, err, want)
			}
		}
	}
	refuseSource(t, "ubuntu", `needs a slash or a tag, as in "ubuntu:latest"`)
	refuseSource(t, "stock:none", "the stock recipes are: stock:base, stock:builder, stock:desktop, stock:dev, stock:docker, stock:e2b-base, stock:e2b-code-interpreter, stock:e2b-desktop, stock:systemd")
	refuseSource(t, "stock:desktop,suite=noble", "both or neither")
	refuseSource(t, "stock:base,suite=a,mirror=http://a b/", "suite=CODENAME and mirror=URL")
	refuseSource(t, "cut", "truncated")
	refuseSource(t, saved(t, image[:len(image)-4096]), "bare ext4 disk")
	image[5000]++
	refuseSource(t, saved(t, image), "it is corrupt")
}

func TestBuildReplacesOnlyAPlainFile(t *testing.T) {
	source, dir := saved(t, archive(t, file("f", "content"))), t.TempDir()
	link, pipe := filepath.Join(dir, "link"), filepath.Join(dir, "pipe")
	must(t, os.Symlink("pipe", link))
	must(t, syscall.Mkfifo(pipe, 0o600))
	for dst, says := range map[string]string{source: "replace its source", dir: "a plain file", link: "a plain file", pipe: "a plain file"} {
		if _, err := rootfs.Build(t.Context(), dst, source, rootfs.Options{}); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%s: got %v, want %q", dst, err, says)
		}
	}
}

func TestCacheKeyChangesWithTheSource(t *testing.T) {
	dir := layout{"deep/er/f": []byte("old")}.directory(t)
	id := func(platform string) string {
		key, _, err := rootfs.CacheKey(dir, rootfs.Options{Platform: platform})
		must(t, err)
		return key
	}
	before := id("")
	if id("linux/"+runtime.GOARCH) != before || id("linux/"+otherCPU) == before {
		t.Error("the key does not change with the platform")
	}
	must(t, os.WriteFile(filepath.Join(dir, "deep/er/f"), []byte("newer"), 0o644))
	if id("") == before {
		t.Error("the key did not change with a file")
	}
}

func TestCompressedTars(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	tar := archive(t, file("\x1f\x8b", strings.Repeat("content", 500_000)), file("manifest.json", `{"name":"a web app"}`))
	want := buildFrom(t, saved(t, tar)).bytes()
	for _, tool := range []string{"gzip", "zstd", "xz"} {
		packed := compressed(t, tar, tool, "-1")
		if !bytes.Equal(buildFrom(t, saved(t, packed)).bytes(), want) {
			t.Errorf("%s gives other bytes", tool)
		}
		refuseSource(t, saved(t, packed[:len(packed)/2]), "truncated")
		refuseSource(t, saved(t, packed[:len(packed)-1]), "truncated")
		packed[len(packed)-3]++
		refuseSource(t, saved(t, packed), tool+" data is corrupt")
	}
	refuseSource(t, saved(t, compressed(t, tar, "zstd", "--long=28")), "limit of 128 MiB")
}

func TestDirectory(t *testing.T) {
	dir := layout{"d/f": []byte("content"), ".wh.d": nil}.directory(t)
	t.Chdir(dir)
	socket, err := net.Listen("unix", "socket")
	must(t, err)
	defer socket.Close()
	must(t, errors.Join(os.Link("d/f", "hard"), os.Symlink("/nowhere", "soft"), os.Chmod("d/f", 0o755|fs.ModeSetuid), os.Chmod(".", 0o700)))
	d := buildFrom(t, ".")
	d.lists("/", ".wh.d", "d", "hard", "soft")
	d.shows("stat /", "Mode: 0755")
	d.shows("stat hard", "Mode: 04755", "User: 0 Group: 0", "Links: 2")
	d.shows("stat soft", `dest: "/nowhere"`)
	d.holds("d/f", "content")
	if !bytes.Equal(buildFrom(t, dir).bytes(), d.bytes()) {
		t.Error("two builds differ")
	}
}

// A kill at any moment leaves nothing, because the build has nothing in the directory until it ends.
func TestUnfinishedBuildHasNoFile(t *testing.T) {
	d := newDisk(t)
	r, w := io.Pipe()
	built := make(chan error)
	go func() {
		_, err := rootfs.BuildTar(t.Context(), d.path, r, rootfs.Options{})
		built <- err
	}()
	_, err := w.Write(archive(t, file("f", strings.Repeat("f", 8<<20)))[:7<<20])
	must(t, err)
	if left, err := os.ReadDir(filepath.Dir(d.path)); err != nil || len(left) > 0 {
		t.Errorf("the directory holds %v (%v)", left, err)
	}
	w.CloseWithError(iotest.ErrTimeout)
	if err := <-built; !errors.Is(err, iotest.ErrTimeout) {
		t.Errorf("got %v", err)
	}
}

func TestMemoryDoesNotGrowWithFiles(t *testing.T) {
	const size = 128 << 20
	var header bytes.Buffer
	must(t, tar.NewWriter(&header).WriteHeader(&tar.Header{Name: "big", Size: size}))
	zeros, err := os.Open("/dev/zero")
	must(t, err)
	defer zeros.Close()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err = rootfs.BuildTar(t.Context(), newDisk(t).path, io.MultiReader(&header, io.LimitReader(zeros, size+1024)), rootfs.Options{})
	must(t, err)
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > size/8 {
		t.Errorf("a file of %d bytes took allocations of %d", size, allocated)
	}
}
