//go:build linux && slow

package egress

import (
	"io/fs"
	"net/http"
	"os"
	"sync"
	"testing"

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

var clientPackages = []string{
	"bind9-dnsutils", "chromium", "chromium-headless-shell", "cron", "default-jdk-headless", "firefox-esr",
	"libnss3-tools", "node-ipaddr.js", "npm", "python3-dnspython", "python3-pip", "python3-pymongo", "systemd-sysv",
}

// clientsImage stores an image with real clients on the shared host, once, and returns its name.
func clientsImage(t *testing.T) string {
	addClients.Do(func() { rig.BuildImage(t, rig.SharedStateDir(t), "clients", rig.DebianWith(t, clientPackages...)) })
	return "clients"
}

var addClients sync.Once

func TestSlowEgressClients(t *testing.T) {
	upstream := rig.NewUpstream(t)
	upstream.Spec.Image, upstream.Spec.Memory = clientsImage(t), 1<<30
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
		wantOutputAsEachUser(t, s, "env -i pip download -q --disable-pip-version-check -i "+url+"/simple hello && PYTHONPATH=$(echo *.whl) python3 -m hello", "from pip\n")
	})
	t.Run("npm", func(t *testing.T) {
		const npm = "npm --no-update-notifier --no-audit --registry " + url
		wantOutputAsEachUser(t, s, npm+" view hello version && "+npm+" install hello >&2 && node node_modules/hello", "1.0.0\nfrom npm\n")
	})
	t.Run("firefox", func(t *testing.T) {
		rig.Output(t, rig.Script(t, s, "cd && env -i HOME=/root timeout 300 firefox-esr --headless --screenshot https://"+rig.APIHost+"/hello"))
		awaitAudit(t, s, "GET https://"+rig.APIHost+"/hello 200")
	})
}
