//go:build linux && slow

package egress

import (
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/rootfs"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// publish is a script that makes a package each for apt, pip and npm. It lays them out in /tmp/site as their registries do.
const publish = `set -e; mkdir -p /tmp/site/simple/hello /tmp/deb/DEBIAN /tmp/package /tmp/hello-1.0.dist-info; cd /tmp
printf 'Package: hello\nVersion: 1.0\nArchitecture: all\nMaintainer: none\nDescription: none\n' >deb/DEBIAN/control
echo from apt >deb/hello.txt
dpkg-deb -b deb site/hello.deb
{ cat deb/DEBIAN/control; echo Filename: hello.deb; stat -c 'Size: %s' site/hello.deb; echo SHA256: $(sha256sum <site/hello.deb | cut -c-64); } >site/Packages

echo 'print("from pip")' >hello.py
printf 'Metadata-Version: 2.1\nName: hello\nVersion: 1.0\n' >hello-1.0.dist-info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >hello-1.0.dist-info/WHEEL
: >hello-1.0.dist-info/RECORD
python3 -m zipfile -c site/hello-1.0-py3-none-any.whl hello.py hello-1.0.dist-info
echo '<!DOCTYPE html><a href="../../hello-1.0-py3-none-any.whl">hello-1.0-py3-none-any.whl</a>' >site/simple/hello/index.html

echo 'console.log("from npm")' >package/index.js
echo '{"name": "hello", "version": "1.0.0"}' >package/package.json
tar czf site/hello.tgz package
echo '{"name": "hello", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
	{"name": "hello", "version": "1.0.0", "dist": {"tarball": "https://` + rig.FilesHost + `/site/hello.tgz"}}}}' >site/hello`

// addStockImage stores the base image with more of Debian's packages.
func addStockImage(t *testing.T, name string, packages ...string) {
	build := exec.CommandContext(t.Context(), rig.Root+"/rootfs/stock/base", packages...)
	build.Stderr = t.Output()
	path, err := build.Output()
	rig.Must(t, err)
	archive, err := os.Open(strings.TrimSpace(string(path)))
	rig.Must(t, err)
	defer archive.Close()
	_, err = rig.OpenImages(t, rig.SharedStateDir(t)).Build(rig.Context(t), name, func(dst string) error {
		_, err := rootfs.BuildTar(t.Context(), dst, archive, rootfs.Options{})
		return err
	})
	rig.Must(t, err)
}

func TestSlowEgressClients(t *testing.T) {
	addStockImage(t, "clients", "default-jdk-headless", "npm", "python3-pip")
	upstream := rig.NewUpstream(t)
	upstream.Spec.Image, upstream.Spec.Memory = "clients", 1<<30
	s := rig.NewSession(t, rig.SharedHost(t), upstream.Spec)

	rig.Output(t, rig.Script(t, s, publish))
	published, err := fs.Sub(s.FS(rig.Context(t)), "tmp/site")
	rig.Must(t, err)
	site := t.TempDir()
	rig.Must(t, os.CopyFS(site, published))
	upstream.Handle("/site/", http.StripPrefix("/site", http.FileServer(http.Dir(site))))
	const url = "https://" + rig.FilesHost + "/site"

	t.Run("apt", func(t *testing.T) {
		rig.WantOutput(t, s, `printf 'deb [trusted=yes] %s ./\n' `+url+` http://`+rig.APIHost+`/site >/etc/apt/sources.list
			{ apt-get update --error-on=any && apt-get install -y hello; } >&2 && cat /hello.txt`, "from apt\n")
		awaitAudit(t, s, "GET "+url+"/hello.deb 200")
	})
	t.Run("pip", func(t *testing.T) {
		wantOutputAsEachUser(t, s, "pip download -q --disable-pip-version-check -i "+url+"/simple hello && PYTHONPATH=$(echo *.whl) python3 -m hello", "from pip\n")
	})
	t.Run("npm", func(t *testing.T) {
		const npm = "npm --no-update-notifier --no-audit --registry " + url
		wantOutputAsEachUser(t, s, npm+" view hello version && "+npm+" install hello >&2 && node node_modules/hello", "1.0.0\nfrom npm\n")
	})
	t.Run("java", func(t *testing.T) {
		rig.Must(t, s.WriteFile(rig.Context(t), "/tmp/Get.java", []byte(`import java.net.http.*;
			public class Get {
				public static void main(String[] args) throws Exception {
					var request = HttpRequest.newBuilder(java.net.URI.create(args[0])).build();
					var response = HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString());
					System.out.print(response.statusCode() + " " + response.version() + " " + response.body());
				}
			}`), 0o644))
		// As in a tarball's JDK, the trust store is a file of its own, which the system's tools never touch.
		rig.Output(t, rig.Script(t, s, `cd /usr/lib/jvm/default-java/lib/security && cp --remove-destination $(realpath cacerts) cacerts && javac /tmp/Get.java`))
		const get = "java -cp /tmp Get https://" + rig.APIHost + "/hello"
		wantOutputAsEachUser(t, s, get, "200 HTTP_2 hello\n")
		if r := rig.Try(t, rig.Script(t, s, "env -u JAVA_TOOL_OPTIONS "+get)); !strings.Contains(r.Stderr, "PKIX path building failed") {
			t.Errorf("the JDK's own store should not trust the gateway, but got %q, %.500q", r.Stdout, r.Stderr)
		}
	})
}
