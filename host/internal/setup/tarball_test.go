//go:build linux

package setup

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host/internal/assets"
)

type entry struct {
	tar.Header
	content string
}

func file(name, content string) entry {
	return entry{tar.Header{Name: "waxvm/lib/waxvm/" + name, Size: int64(len(content)), Mode: 0o4777}, content}
}

// release returns a tarball's entries: the label, the kernel, the rest of the assets, and their checksums.
// The assets are fakes that are just good enough for unpack.
func release(arch string) (entries []entry) {
	var sums string
	for _, name := range assetNames {
		content := "the new " + name
		if name == assets.Label {
			content = "v2.0.0 " + arch + "\n"
		}
		entries = append(entries, file(name, content))
		sums += fmt.Sprintf("%x  lib/waxvm/%s\n", sha256.Sum256([]byte(content)), name)
	}
	return append(entries, file(sumsName, sums))
}

func plainTar(entries ...entry) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, e := range entries {
		_ = w.WriteHeader(&e.Header)
		_, _ = io.WriteString(w, e.content)
	}
	_ = w.Close()
	return archive.Bytes()
}

func zipped(data []byte) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write(data)
	_ = w.Close()
	return packed.Bytes()
}

func pack(entries ...entry) []byte { return zipped(plainTar(entries...)) }

// listing returns the mode and content of each file below dir.
func listing(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	err := filepath.Walk(dir, func(path string, info os.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			content, _ := os.ReadFile(path)
			files[path[len(dir)+1:]] = fmt.Sprintf("%v %s", info.Mode(), content)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func TestUnpackWritesOnlyTheAssets(t *testing.T) {
	around := t.TempDir()
	dir := filepath.Join(around, "a/b")
	entries := append([]entry{
		{Header: tar.Header{Name: "waxvm/lib/waxvm", Typeflag: tar.TypeSymlink, Linkname: around}},
		{Header: tar.Header{Name: "../escape"}},
		{Header: tar.Header{Name: around + "/escape"}},
		file("../../../../escape", "x"), file("extra", "x"),
	}, release(runtime.GOARCH)...)
	if err := errors.Join(os.MkdirAll(dir, 0o755), unpack(bytes.NewReader(pack(entries...)), assets.Dir(dir))); err != nil {
		t.Fatal(err)
	}
	want := map[string]string{
		"a/b/version":     "-rw-r--r-- v2.0.0 " + runtime.GOARCH + "\n",
		"a/b/vmlinux":     "-rw-r--r-- the new vmlinux",
		"a/b/boot.img":    "-rw-r--r-- the new boot.img",
		"a/b/base.img":    "-rw-r--r-- the new base.img",
		"a/b/waxvm-vsock": "-rwxr-xr-x the new waxvm-vsock",
	}
	if got := listing(t, around); !maps.Equal(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
}

// oldAssets returns a cache's directory of assets.
func oldAssets(t *testing.T) assets.Dir {
	dir := assets.Dir(filepath.Join(t.TempDir(), "assets"))
	if err := errors.Join(os.Mkdir(string(dir), 0o755), os.WriteFile(dir.Path(assets.Kernel), []byte("old"), 0o600)); err != nil {
		t.Fatal(err)
	}
	return dir
}

// wantRefusal checks that Install fails with a message, leaves the old assets intact, and leaves nothing else behind.
func wantRefusal(ctx context.Context, t *testing.T, tarball Tarball, says string) {
	t.Helper()
	dir := oldAssets(t)
	if err := tarball.Install(ctx, dir); err == nil || !strings.Contains(err.Error(), says) {
		t.Errorf("got %v, want an error that says %q", err, says)
	}
	left := listing(t, filepath.Dir(string(dir)))
	delete(left, "assets.lock")
	if !maps.Equal(left, map[string]string{"assets/vmlinux": "-rw------- old"}) {
		t.Errorf("after %q, the cache has %q", says, left)
	}
}

func TestBadTarballsChangeNothing(t *testing.T) {
	good := release(runtime.GOARCH)
	whole := pack(good...)
	with := func(i int, e entry) []byte { return pack(slices.Replace(slices.Clone(good), i, i+1, e)...) }
	flipped := bytes.Clone(whole)
	flipped[len(flipped)-5]++
	for _, c := range []struct {
		content   []byte
		sum, says string
	}{
		{nil, "", "it is truncated"},
		{whole[:len(whole)/2], "", "it is truncated"},
		{whole[:len(whole)-1], "", "it is truncated"},
		{flipped, "", "it is corrupt"},
		{[]byte("<html>Sign in first</html>"), "", "not a .tar.gz file"},
		{zipped(bytes.Repeat([]byte("text"), 1000)), "", "not a .tar.gz file"},
		{pack(), "", "it has no lib/waxvm/SHA256SUMS"},
		{with(1, file("other", "")), "", "it has no lib/waxvm/vmlinux"},
		{with(1, file(assets.Kernel, "changed")), "", "its vmlinux doesn't match its SHA256SUMS"},
		{with(1, entry{Header: tar.Header{Name: good[1].Name, Typeflag: tar.TypeSymlink, Linkname: "elsewhere"}}), "", "its vmlinux is not a plain file"},
		{with(2, good[1]), "", "it has vmlinux twice"},
		{with(0, file(assets.Label, "\x1b[2J")), "", "not a version and an architecture"},
		{pack(release("riscv64")[0]), "", "it is for riscv64, and this machine is " + runtime.GOARCH},
		{pack(entry{Header: tar.Header{Name: "bomb", Size: maxBytes + 1}}), "", "limit of 2 GiB"},
		{pack(file(sumsName, strings.Repeat("\n", maxSums+1))), "", "limit of 256 KiB"},
		{pack(slices.Repeat([]entry{file("other", "")}, maxEntries+1)...), "", "limit of 1000 entries"},
		{whole, "abc", "64 hex digits"},
		{whole, strings.Repeat("0", 64), fmt.Sprintf("its SHA-256 is %x, not 0000", sha256.Sum256(whole))},
		{whole, fmt.Sprintf("%X", sha256.Sum256(whole)), "the kernel "}, // passes every check but the validation of the assets
	} {
		path := filepath.Join(t.TempDir(), "waxvm.tar.gz")
		if err := os.WriteFile(path, c.content, 0o600); err != nil {
			t.Fatal(err)
		}
		wantRefusal(t.Context(), t, Tarball{Source: path, SHA256: c.sum}, c.says)
	}
	wantRefusal(t.Context(), t, Tarball{Source: t.TempDir()}, "it is a directory")
	wantRefusal(t.Context(), t, Tarball{Source: t.TempDir() + "/nosuch"}, "no such file")
}

func TestOnlyAssetsAreReplaced(t *testing.T) {
	errFilled := errors.New("filled")
	for name, replaceable := range map[string]bool{"base.img": true, "base.img.1234": true, "logo.svg": false, "base.img.mine": false, "version/notes": false} {
		dir := oldAssets(t)
		if err := errors.Join(os.MkdirAll(filepath.Dir(dir.Path(name)), 0o755), os.WriteFile(dir.Path(name), nil, 0o600)); err != nil {
			t.Fatal(err)
		}
		err := replace(dir, func(assets.Dir) error { return errFilled })
		if errors.Is(err, errFilled) != replaceable || !replaceable && !strings.Contains(fmt.Sprint(err), "none of waxvm's") {
			t.Errorf("with %s: got %v", name, err)
		}
	}
}

func TestBadDownloadsChangeNothing(t *testing.T) {
	whole := pack(release(runtime.GOARCH)...)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/loop":
			http.Redirect(w, r, "/loop", http.StatusFound)
		case "/huge":
			w.Header().Set("Content-Length", fmt.Sprint(int64(maxBytes+1)))
		case "/cut", "/stall":
			w.Header().Set("Content-Length", fmt.Sprint(len(whole)))
			_, _ = w.Write(whole[:100])
			if _ = http.NewResponseController(w).Flush(); r.URL.Path == "/stall" {
				<-r.Context().Done()
			}
		default:
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	for path, says := range map[string]string{"/nosuch": "404 Not Found", "/loop": "more than 10 times", "/huge": "limit of 2 GiB", "/cut": "it is truncated"} {
		wantRefusal(ctx, t, Tarball{Source: server.URL + path}, says)
	}
	wantRefusal(ctx, t, Tarball{Source: server.URL + "/stall", Progress: func(int64, int64) { cancel() }}, "canceled")
}

func TestPlainHTTPNeedsAChecksum(t *testing.T) {
	for tarball, allowed := range map[[2]string]bool{
		{"https://example.com/a", ""}:   true,
		{"http://example.com/a", ""}:    false,
		{"http://example.com/a", "sum"}: true,
		{"http://[::1]:80/a", ""}:       true,
		{"ftp://example.com/a", "sum"}:  false,
	} {
		if err := (Tarball{SHA256: tarball[1]}).checkURL(httptest.NewRequest(http.MethodGet, tarball[0], nil), nil); (err == nil) != allowed {
			t.Errorf("%q: got %v", tarball, err)
		}
	}
}

func TestNameHasNoSecret(t *testing.T) {
	if got := (Tarball{Source: "https://me:secret@example.com/a.tar.gz?token=secret"}).Name(); got != "https://example.com/a.tar.gz" {
		t.Errorf("got %q", got)
	}
}

func TestOneSetupAtATime(t *testing.T) {
	dir := oldAssets(t)
	err := replace(dir, func(assets.Dir) error {
		return replace(dir, func(assets.Dir) error { return errors.New("the second one ran") })
	})
	if err == nil || !strings.Contains(err.Error(), "another setup is filling") {
		t.Errorf("got %v", err)
	}
}

func TestUnpackedSizeIsLimited(t *testing.T) {
	for size, want := range map[int]error{4: nil, 5: errTooLarge} {
		if _, err := io.ReadAll(&limitedReader{bytes.NewReader(make([]byte, size)), 4}); !errors.Is(err, want) {
			t.Errorf("%d bytes: got %v, want %v", size, err, want)
		}
	}
}

func FuzzUnpack(f *testing.F) {
	f.Add(plainTar(release(runtime.GOARCH)...))
	f.Add(plainTar(file("../../../escape", "x"), entry{Header: tar.Header{Name: "a/lib/waxvm/vmlinux", Typeflag: tar.TypeLink, Linkname: "b"}}))
	f.Fuzz(func(t *testing.T, archive []byte) {
		around := t.TempDir()
		dir := filepath.Join(around, "in")
		if err := os.Mkdir(dir, 0o755); err != nil {
			t.Fatal(err)
		}
		err := unpack(bytes.NewReader(zipped(archive)), assets.Dir(dir))
		files := listing(t, around)
		for path, found := range files {
			name, _ := strings.CutPrefix(path, "in/")
			mode, content, _ := strings.Cut(found, " ")
			if name == path || mode[0] != '-' || name != sumsName && !slices.Contains(assetNames, name) {
				t.Errorf("wrote %s as %s", path, mode)
			}
			if err == nil && !bytes.Contains(archive, fmt.Appendf(nil, "%x", sha256.Sum256([]byte(content)))) {
				t.Errorf("took %s without its checksum", name)
			}
		}
		if err == nil && len(files) != len(assetNames) {
			t.Errorf("took only %q", files)
		}
	})
}
