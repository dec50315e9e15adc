//go:build linux && slow

package install

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// TestSlowInstall builds one clone, and deletes it before it tries anything that was built from it.
func TestSlowInstall(t *testing.T) {
	r := newRelease(t)
	packager := r.newBuilder(t)
	packager.ok(`git clone -q "file://$RELEASE/repo" waxvm && cd waxvm && umask 077 && make install dist 'PREFIX=~/my prefix'`)
	packager.ok(`mv waxvm/bin/dist . && chmod a+rX . -R && rm -rf waxvm .cache && cd dist && sha256sum -c SHA256SUMS`, ".tar.gz: OK", ".deb: OK", ".tar: OK", ".tgz: OK")
	tarball := filepath.Join(packager.home, "dist/waxvm-"+releaseVersion+"-linux-"+runtime.GOARCH+".tar.gz")
	deb := filepath.Join(packager.home, "dist/waxvm_"+releaseVersion[1:]+"_"+runtime.GOARCH+".deb")

	t.Run("make install", func(t *testing.T) {
		u := r.newUser(t, "PREFIX="+packager.home+"/my prefix")
		u.wantGuestRuns(`"$PREFIX/bin/waxvm"`)
		u.ok(`touch "$PREFIX/bin/other" && make -C "$RELEASE/repo" uninstall && cd "$PREFIX" && [[ $(find . -name '*waxvm*' -o -type f) == ./bin/other ]]`)
	})

	t.Run("tarball", func(t *testing.T) {
		u := r.newUser(t, "TARBALL="+tarball)
		u.ok(`mkdir .local && tar -xf "$TARBALL" -C .local --strip-components=1 && cd .local && sha256sum -c --quiet lib/waxvm/SHA256SUMS`)
		u.wantGuestRuns(".local/bin/waxvm")
		u.ok(`cd .local/share/doc/waxvm && grep -h -e 'built from' -A2 copyright && grep VSOCKETS=y kernel.config && grep ^bash= base-sources && grep == go-licenses`,
			"linux", "google.golang.org/grpc@")
	})

	t.Run("package", func(t *testing.T) {
		u := r.newUser(t, "DEB="+deb)
		u.ok(`dpkg-deb -x "$DEB" . && dpkg-deb -f "$DEB" Depends && apt-get install --simulate "$DEB"`, "e2fsprogs, qemu-system-", "Inst waxvm")
		u.wantGuestRuns("usr/bin/waxvm")
		u.ok(`cd usr/share && head -qn1 bash-completion/completions/waxvm zsh/vendor-completions/_waxvm fish/vendor_completions.d/waxvm.fish`,
			"# bash completion", "#compdef waxvm", "# fish completion")
	})

	t.Run("package under systemd", func(t *testing.T) { installInAGuest(t, deb) })

	t.Run("container image", func(t *testing.T) { checkImage(t, r, filepath.Join(packager.home, "dist")) })

	t.Run("chart", func(t *testing.T) { checkChart(t, r, filepath.Join(packager.home, "dist")) })

	t.Run("library and tarball", func(t *testing.T) {
		u := newEmbedder(r.newUser(t, append(r.env, "TARBALL="+tarball)...))
		u.ok(goRunSetup + ` "$TARBALL"`)
		u.ok("./service", "hello from Linux\n")

		u.ok("echo v0.1.0 "+runtime.GOARCH+" >.cache/waxvm/assets/version && ./service",
			"are those of waxvm v0.1.0, but this is "+releaseVersion, goRunSetup, "hello from Linux\n")
		u.ok("go install github.com/waxvm/waxvm/host/cmd/waxvm@$VERSION_TAG && go/bin/waxvm doctor", "are those of waxvm v0.1.0")

		const fingerprint = "cksum .cache/waxvm/assets/*"
		before := u.ok(fingerprint)
		killHalfway(t, u, tarball)
		u.ok(fingerprint, before)

		server := httptest.NewServer(http.FileServer(http.Dir(filepath.Dir(tarball))))
		defer server.Close()
		u.ok(`read -r sum _ < <(grep tar.gz "${TARBALL%/*}/SHA256SUMS")
			script -qec "stty cols 80 rows 24; go/bin/waxvm setup `+server.URL+`/${TARBALL##*/} --sha256 $sum" /dev/null`,
			"unpacking [=", "M of ", "(version "+releaseVersion+")")
		u.ok(`[[ $(ls .cache/waxvm | xargs) == "assets assets.lock" ]]`)
	})

	t.Run("library and source", func(t *testing.T) {
		u := newEmbedder(r.newBuilder(t))
		u.ok(goRunSetup, "waxvm@"+releaseVersion, "(version "+releaseVersion+")")
		if got := u.ok("./service", "hello from Linux\n"); strings.Contains(got, "assets") {
			t.Errorf("it warns about its assets:\n%s", got)
		}
		// This does what "go tool waxvm setup" does, but with build flags for which the cache is warm.
		const setupAsATool = `rm -r .cache/waxvm/assets && go get -tool github.com/waxvm/waxvm/host/cmd/waxvm && go run "$(go list tool)" setup`
		u.ok(setupAsATool, "(version "+releaseVersion+")")
		u.ok(`go mod edit -replace "github.com/waxvm/waxvm=$RELEASE/repo" && `+setupAsATool, "from "+r.dir+"/repo", "(version unknown)")
	})
}

const goRunSetup = "go run github.com/waxvm/waxvm/host/cmd/waxvm@" + releaseVersion + " setup"

// newEmbedder builds ./service in a module of the user's own. It checks that the service explains how to get its assets.
func newEmbedder(u user) user {
	u.t.Helper()
	source, err := os.ReadFile("testdata/embedder/main.go")
	rig.Must(u.t, err)
	rig.Must(u.t, os.WriteFile(filepath.Join(u.home, "main.go"), source, 0o644))
	u.ok(`go mod init example.com/service && go get "github.com/waxvm/waxvm/host@$VERSION_TAG" && go build .`)
	u.ok("! ./service", "no guest kernel", "run `waxvm setup`", goRunSetup)
	return u
}

// killHalfway sends SIGKILL to a setup that has been sent half of a tarball.
func killHalfway(t *testing.T, u user, tarball string) {
	content, err := os.ReadFile(tarball)
	rig.Must(t, err)
	sent := make(chan error, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, err := w.Write(content[:len(content)/2])
		sent <- err
		<-r.Context().Done()
	}))
	defer server.Close()
	cmd := u.command("exec go/bin/waxvm setup " + server.URL)
	stderr, err := cmd.StderrPipe()
	rig.Must(t, err)
	rig.Must(t, cmd.Start())
	go func() {
		if message, _ := io.ReadAll(stderr); len(message) > 0 {
			sent <- errors.New(string(message))
		}
	}()
	rig.Must(t, errors.Join(<-sent, cmd.Process.Kill()))
	_ = cmd.Wait()
	u.ok("test -s .cache/waxvm/assets.waxvm-draft/assets/base.img")
}

// installInAGuest installs, upgrades and purges the Debian package under a guest's systemd.
// The guest has no mirror, so dpkg ignores the dependencies, and the daemon gets a fake QEMU that it never runs.
func installInAGuest(t *testing.T, deb string) {
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Image: "tools", Init: "/sbin/init"})
	rig.Must(t, s.WaitForBoot(rig.Context(t)))
	content, err := os.ReadFile(deb)
	rig.Must(t, err)
	rig.Must(t, s.WriteFile(rig.Context(t), "/root/waxvm.deb", content, 0o644))
	rig.WantOutput(t, s, `set -e; dpkg --force-depends -i /root/waxvm.deb >&2
		printf 'WAXVM_CGROUP=\nWAXVM_ACCEL=tcg\nWAXVM_QEMU=/bin/true\n' >/etc/default/waxvm
		systemctl is-enabled waxvm.socket || systemctl enable --now waxvm.socket waxvm.service
		WAXVM_DIR=/var/lib/waxvm waxvm ls --json
		old=$(systemctl show -P MainPID waxvm); dpkg-reconfigure waxvm --force
		[ "$(systemctl show -P MainPID waxvm)" = "$old" ] || systemctl is-active waxvm
		dpkg --purge waxvm >&2
		systemctl is-active waxvm.service waxvm.socket || find /usr /etc/systemd -name '*waxvm*'`,
		"disabled\n[]\nactive\ninactive\ninactive\n")
}
