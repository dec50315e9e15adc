//go:build linux && !kvm

package images

import (
	"archive/tar"
	"bufio"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/rootfs"
	"github.com/waxvm/waxvm/rootfs/imagefile"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestImageBuildFromRealTools(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.addPrograms("sh", "cat", "ls", "stat")
	setuid, private := layerFile("s", ""), layerFile("h", "")
	setuid.Mode = 0o4755
	private.Mode, private.Uid, private.Gid = 0o700, 1234, 5678
	redirected := fixture.Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: "marked", Mode: 0o755,
		PAXRecords: map[string]string{"SCHILY.xattr.trusted.overlay.redirect": "../bad"}}}
	device := func(name string, major, minor int64) fixture.Entry {
		return fixture.Entry{Header: tar.Header{Typeflag: tar.TypeChar, Name: name, Devmajor: major, Devminor: minor}}
	}
	w.addLayer(layerFile("d/old", ""), layerFile("f", ""), setuid, private,
		layerFile("a", "old\n"), layerLink("b", "a"), layerFile("x", "old\n"), layerLink("y", "x"),
		redirected, device("marked/hole", 0, 0), device("marked/null", 1, 3))
	w.addLayer(layerFile("d/.wh..wh..opq", ""), layerFile("d/new", ""), layerFile(".wh.f", ""), layerFile("a", "new\n"), layerFile(".wh.x", ""))
	w.addLayer(layerLink("c", "b"))
	want := w.build("oci")

	registry := w.startRegistry()
	w.sh(`copy() { skopeo --insecure-policy --tmpdir . copy -q "$@"; }
		copy oci:oci:app oci-archive:oci.tar
		copy oci:oci:app docker-archive:saved.tar:app:1
		copy --dest-compress-format zstd oci:oci:app oci:zstd:app
		copy --dest-tls-verify=false --dest-creds builder:s3cret oci:oci:app docker://$1/app:oci
		copy --dest-tls-verify=false --dest-creds builder:s3cret --format v2s2 oci:oci:app docker://$1/app:docker
		chmod -R a+rX oci.tar saved.tar zstd`, registry)
	wantSame := func(source string) {
		t.Helper()
		if w.build(source) != want {
			t.Errorf("%s gives another image than the layout", source)
		}
	}
	wantRefusal := func(source, says string) {
		t.Helper()
		if said, err := w.asUser("./waxvm", "image", "build", "refused", source).CombinedOutput(); err == nil || !strings.Contains(string(said), says) {
			t.Errorf("%s: got %v: %s", source, err, said)
		}
	}
	login := func(config string) { rig.Must(t, os.WriteFile(w.path("config.json"), []byte(config), 0o644)) }
	password := func(password string) string {
		return fmt.Sprintf(`{"auths":{%q:{"auth":%q}}}`, registry, base64.StdEncoding.EncodeToString([]byte("builder:"+password)))
	}
	wantSame("oci.tar")
	wantSame("saved.tar")
	wantSame("zstd")
	login(password("wrong"))
	wantRefusal(registry+"/app:oci", "docker login "+registry)
	login(password("s3cret"))
	wantRefusal(registry+"/app:none", "check the name and tag")
	wantSame(registry + "/app:oci")
	helper := "#!/bin/sh\necho '{\"Username\":\"builder\",\"Secret\":\"s3cret\"}'\n"
	w.sh(`printf %s "$1" >docker-credential-test && chmod 755 docker-credential-test`, helper)
	login(fmt.Sprintf(`{"credHelpers":{%q:"test"}}`, registry))
	wantSame(registry + "/app:docker")

	s := w.boot()
	rig.WantOutput(t, s, "ls -A /d; ls -d /f /.wh.f /x 2>/dev/null || true", "new\n")
	rig.WantOutput(t, s, "cat /a /b /c /y", "new\nold\nold\nold\n")
	rig.WantOutput(t, s, "stat -c '%u:%g %a' /s /h", "0:0 4755\n1234:5678 700\n")
	rig.WantOutput(t, s, "stat -c '%n %t:%T' /marked/*", "/marked/null 1:3\n")
}

// startRegistry runs docker-registry on loopback, for builder with the password s3cret, and returns its address.
func (w *workspace) startRegistry() string {
	const config = `{version: 0.1, storage: {filesystem: {rootdirectory: registry}}, http: {addr: "127.0.0.1:0"},
		auth: {htpasswd: {realm: test, path: htpasswd}}}`
	rig.Must(w.t, os.WriteFile(w.path("registry.yml"), []byte(strings.ReplaceAll(config, "\t", " ")), 0o644))
	rig.Must(w.t, os.WriteFile(w.path("htpasswd"), []byte("builder:$2y$04$waxvmwaxvmwaxvmwaxvmwuReTDIydfg4X3f924ACkgM3zPsKHbU.u\n"), 0o644))
	logs, logWriter, err := os.Pipe()
	rig.Must(w.t, err)
	registry, err := fixture.DebianProgram("docker-registry")
	rig.Must(w.t, err)
	cmd := w.command(registry, "serve", "registry.yml")
	cmd.Stderr = logWriter
	rig.Must(w.t, cmd.Start())
	logWriter.Close()
	w.t.Cleanup(func() {
		_ = cmd.Wait() // the registry is killed when the test's context ends
		logs.Close()
	})
	listening, lines, said := regexp.MustCompile(`listening on (127\.0\.0\.1:\d+)`), bufio.NewScanner(logs), ""
	for lines.Scan() {
		if match := listening.FindStringSubmatch(lines.Text()); match != nil {
			go func() {
				for lines.Scan() {
				}
			}()
			return match[1]
		}
		said += lines.Text() + "\n"
	}
	w.t.Fatalf("docker-registry did not start:\n%s", said)
	return ""
}

func TestImageBuildMakesRootTheOwner(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.run(w.asUser("sh", "-ec", `mkdir tree && echo >tree/f && chmod 4750 tree/f`))
	w.build("tree")
	if got := w.sh("debugfs -R 'ls -p' built.img"); !strings.Contains(got, "/104750/0/0/f/") {
		t.Errorf("the image holds:\n%s", got)
	}
}

// make has left the stock image's tar in the cache, so this build needs no mirror.
func TestImageBuildStockBase(t *testing.T) {
	t.Parallel()
	got, err := rootfs.Build(rig.Context(t), filepath.Join(t.TempDir(), "base.img"), "stock:base", rootfs.Options{})
	rig.Must(t, err)
	want, err := imagefile.Read(filepath.Join(rig.AssetsDir, "base.img"))
	rig.Must(t, err)
	if got.Digest != want.Digest {
		t.Errorf("stock:base is %s, but the base asset is %s", got.Digest, want.Digest)
	}
	rig.WantCleanDisk(t, filepath.Join(rig.AssetsDir, "base.img"))
}
