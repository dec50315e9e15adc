//go:build linux && slow && !kvm

package images

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/imagebuild"
	"github.com/waxvm/waxvm/rootfs"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

var encodedLogin = base64.StdEncoding.EncodeToString([]byte("builder:s3cret"))

// pushPrivateImage starts a registry that needs a password, with an image that has a shell and the file /origin.
func (w *workspace) pushPrivateImage() (registry, reference string) {
	w.addPrograms("sh", "cat")
	w.addLayer(layerFile("origin", "registry\n"),
		fixture.Entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: "bin", Linkname: "usr/bin"}})
	registry = w.startRegistry()
	w.sh(`umoci config --image oci:app --config.env FROM_IMAGE=kept --config.cmd cat --config.cmd /origin
		skopeo --insecure-policy --tmpdir . copy -q --dest-tls-verify=false --dest-creds builder:s3cret oci:oci:app docker://$1/app:1`, registry)
	return registry, registry + "/app:1"
}

// prepareToBoot gives the workspace's user the assets, and the stock tars that the recipes need, so that it needs no mirror.
func (w *workspace) prepareToBoot(recipes ...string) {
	for _, recipe := range recipes {
		rig.Must(w.t, fixture.BuildStock(w.t.Context(), recipe, filepath.Join(w.t.TempDir(), "image")))
	}
	w.sh(`share() { cp -lR "$@" 2>/dev/null || cp -fR "$@"; }
		share "$1" assets; mkdir cache; cache=$PWD/cache; cd "$2/.."; share --parents images/*/root.tar "$cache"
		find "$cache" -type d -exec chmod 777 {} +`, rig.AssetsDir, fixture.CacheDir())
	w.env = append(w.env, "WAXVM_ASSETS="+w.path("assets"), "WAXVM_CACHE="+w.path("cache"), "WAXVM_DIR="+w.path("state"), "TMPDIR="+w.dir)
	for _, name := range []string{"WAXVM_ACCEL", "WAXVM_VMM", "WAXVM_QEMU", "WAXVM_DEBIAN_SOURCES"} {
		w.env = append(w.env, name+"="+os.Getenv(name))
	}
}

// waxvm runs the command as an ordinary user.
func (w *workspace) waxvm(args ...string) rig.CLIResult {
	got := rig.CLI{T: w.t}.Start(w.asUser(append([]string{"./waxvm"}, args...)...)).Finish()
	w.t.Logf("waxvm %q: %+v", args, got)
	return got
}

// startDaemon runs the user's daemon until the test ends.
func (w *workspace) startDaemon() {
	cmd := w.asUser("./waxvm", "serve")
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	log, err := cmd.StderrPipe()
	rig.Must(w.t, errors.Join(err, cmd.Start()))
	w.t.Cleanup(func() { _ = cmd.Wait() })
	rig.ReadUntil(w.t, log, "msg=serving")
}

// servePackages adds to a server a mirror of Debian with jq, and a package each for pip and npm. It counts their downloads.
func servePackages(t *testing.T, upstream *rig.Upstream) *atomic.Int64 {
	mirror, err := fixture.DebianMirror(rig.DebianWith(t), "jq")
	rig.Must(t, err)
	others := t.TempDir()
	rig.RunOnHost(t, others, `mkdir greet-1.dist-info package && echo 'print("pip")' >greet.py && : >greet-1.dist-info/RECORD
		printf 'Metadata-Version: 2.1\nName: greet\nVersion: 1\n' >greet-1.dist-info/METADATA
		printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >greet-1.dist-info/WHEEL
		python3 -m zipfile -c greet-1-py3-none-any.whl greet.py greet-1.dist-info
		echo '{"name": "npm-greet", "version": "1.0.0"}' >package/package.json && tar -czf greet.tgz package`)
	var requests atomic.Int64
	for prefix, dir := range map[string]string{"/debian": mirror, "/others": others} {
		upstream.HandleFunc(prefix+"/", func(w http.ResponseWriter, r *http.Request) {
			requests.Add(1)
			http.StripPrefix(prefix, http.FileServer(http.Dir(dir))).ServeHTTP(w, r)
		})
	}
	return &requests
}

func TestSlowDockerfileAsAnOrdinaryUser(t *testing.T) {
	t.Parallel()
	w, upstream := newWorkspace(t), rig.NewUpstream(t)
	w.ctx = t.Context() // emulated builds can take longer than rig.Timeout
	registry, private := w.pushPrivateImage()
	requests := servePackages(t, upstream)
	w.prepareToBoot("stock:builder", "stock:dev")
	w.startDaemon()
	write := func(name, text string) { rig.Must(t, os.WriteFile(w.path(name), []byte(text), 0o644)) }
	write("config.json", fmt.Sprintf(`{"auths":{%q:{"auth":%q}}}`, registry, encodedLogin))
	write("server.pem", string(upstream.Spec.UpstreamCA))
	w.sh("mkdir -m 755 app && cd app && echo context >kept && echo >ignored && chmod 644 *")
	const files = "https://" + rig.FilesHost
	steps := `ARG PRIVATE
FROM stock:dev AS tools
RUN mkdir /out && cd /out && curl -fsSO ` + files + `/hello && \
    pip install --no-compile --disable-pip-version-check --target . ` + files + `/others/greet-1-py3-none-any.whl && \
    npm pack --no-update-notifier ` + files + `/others/greet.tgz
FROM $PRIVATE AS private
RUN echo $FROM_IMAGE >>/origin
FROM base
RUN ` + fixture.InstallFrom(files+"/debian", "jq") + `
COPY --from=tools /out /app
COPY --from=private /origin /app
COPY . /app
WORKDIR /app
`
	fromWindows := func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }
	write("app/.dockerignore", fromWindows("ignored\n"))
	build := func(lastLine string, flags ...string) rig.CLIResult {
		write("Dockerfile", fromWindows(steps+lastLine+"\n"))
		return w.waxvm(append([]string{"image", "build", "app", "app", "-f", "Dockerfile", "--build-arg", "PRIVATE=" + private}, flags...)...)
	}
	egress := []string{"--allow", rig.FilesHost, "--upstream-ca", "server.pem", "--connect-to", rig.FilesHost + ":443=" + upstream.Spec.ConnectTo[rig.FilesHost+":443"]}

	build(`CMD ["false"]`, "-q").WantFailure(t, 125, "allow it with: --allow "+rig.FilesHost)
	if got := build(`CMD ["false"]`, egress...); got.Status != 0 {
		t.Fatal("the build failed")
	}
	before := requests.Load()
	again := build(`CMD cat hello origin kept; python3 greet.py; tar -xOf npm-greet-1.0.0.tgz | jq -r .name; test ! -e ignored`, append(egress, "-o", "app.img")...)
	wantCached(t, again.Stderr, "3 7 9 10 11 12 13")
	if again.Status != 0 || requests.Load() != before || strings.Contains(again.Stderr, "pulling") {
		t.Errorf("the second build made %d requests", requests.Load()-before)
	}
	w.waxvm("run", "-q", "--image", "app").Want(t, rig.CLIResult{Stdout: "hello\nregistry\nkept\ncontext\npip\nnpm-greet\n"})

	rig.WantCleanDisk(t, w.path("app.img"))
	authority := w.sh(`sed -n '/BEGIN CERTIFICATE/ { n; n; p }' state/gateway/authority.pem`)
	if found := w.sh(`grep -caF -e "$1" -e /dev/waxvm app.img || true`, strings.TrimSpace(authority)); found != "0\n" || len(authority) < 64 {
		t.Errorf("the image has traces of the gateway's CA, %q", authority)
	}

	// As the source of --image, a Dockerfile is built again only when its context changes.
	write("app/Dockerfile", "FROM "+private+"\nCOPY kept /origin\n")
	for _, c := range []struct {
		text   string
		builds bool
	}{{"one", true}, {"one", false}, {"two", true}} {
		if c.builds {
			write("app/kept", c.text)
		}
		if got := w.waxvm("run", "--image", "app/Dockerfile"); got.Stdout != c.text || strings.Contains(got.Stderr, "step 1 of 2") != c.builds {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}

// A recordedConn keeps all that a client sends.
type recordedConn struct {
	net.Conn
	mu   *sync.Mutex
	sent *bytes.Buffer
}

func (c recordedConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	c.sent.Write(p)
	c.mu.Unlock()
	return c.Conn.Write(p)
}

// The guest can't hold a registry's password if the host never gets it.
func TestSlowDockerfileWithAKey(t *testing.T) {
	t.Parallel()
	ctx, w := t.Context(), newWorkspace(t)
	w.ctx = ctx
	_, private := w.pushPrivateImage()
	operator := rig.Operator(newProject(t).host)
	rig.Must(t, operator.CreateProject(ctx, "team", host.Limits{}))
	key, err := operator.CreateKey(ctx, host.Key{Project: "team"})
	rig.Must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	var server sync.WaitGroup
	server.Go(func() { _ = operator.ServeNetwork(ctx, listener) })
	t.Cleanup(server.Wait)
	record := recordedConn{mu: new(sync.Mutex), sent: new(bytes.Buffer)}
	client, err := host.ConnectRemote(ctx, host.Remote{URL: "http://" + listener.Addr().String(), Key: key,
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			return recordedConn{conn, record.mu, record.sent}, err
		}})
	rig.Must(t, err)
	defer client.Close()
	p := project{t, client, t.TempDir()}
	as := func(password string) imagebuild.Options {
		return imagebuild.Options{
			Aliases: map[string]string{"vendor/base": private},
			Login:   func(string) (rootfs.Login, error) { return rootfs.Login{Username: "builder", Password: password}, nil },
		}
	}

	const dockerfile = "FROM vendor/base\nRUN echo built with a key >>/origin\n"
	p.build(dockerfile, as("s3cret"))
	wantSays(t, p.fail(dockerfile, as("wrong")), "line 1", "denied access")
	wantCached(t, p.build(dockerfile+"RUN echo twice >>/origin\n", as("s3cret")), "2")
	s, err := client.Create(ctx, "built", host.Spec{Image: "app"})
	rig.Must(t, err)
	rig.WantOutput(t, s, "cat /origin", "registry\nbuilt with a key\ntwice\n")
	rig.Must(t, client.Remove(ctx, "built"))

	beyondCeiling := as("s3cret")
	beyondCeiling.Guest.Allow = []string{rig.FilesHost}
	if _, err := p.try(ctx, dockerfile, beyondCeiling); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("egress beyond the project's ceiling: %v", err)
	}
	if _, err := operator.Images().Get(ctx, "app"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the image is in another project too: %v", err)
	}
	record.mu.Lock()
	defer record.mu.Unlock()
	for text, want := range map[string]bool{"built with a key": true, "s3cret": false, encodedLogin: false} {
		if got := bytes.Contains(record.sent.Bytes(), []byte(text)); got != want {
			t.Errorf("whether the host got %q is %v", text, got)
		}
	}
}
