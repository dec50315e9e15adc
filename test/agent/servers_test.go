//go:build linux && slow

package agent

import (
	"net/http/cgi"
	"os"
	"os/exec"
	"testing"
	"testing/fstest"

	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// shop is a project with a typo that its test finds. It uses Python, since npm takes minutes to start under emulation.
var shop = fstest.MapFS{
	".gitignore":  {Data: []byte("__pycache__\n")},
	"greeting.py": {Data: []byte(`text = "Helo, world"`)},
	"test.py": {Data: []byte(`import greeting
if greeting.text != "Hello, world":
    raise SystemExit("wrong greeting: " + greeting.text)
print("1 test passed")
`)},
	"server.py": {Data: []byte(`import greeting, wsgiref.simple_server
def app(request, start):
    start("200 OK", [])
    return [greeting.text.encode() + b"\n"]
wsgiref.simple_server.make_server("127.0.0.1", 3000, app).serve_forever()
`)},
}

// serveShop serves shop as https://git.example.com/shop.git, on loopback.
func serveShop(t *testing.T) (address string, certificate []byte) {
	dir := t.TempDir()
	rig.Must(t, os.CopyFS(dir+"/shop.git", shop))
	rig.RunOnHost(t, dir+"/shop.git", `export GIT_CONFIG_GLOBAL=/dev/null
		git init -q -b main; git add .; git -c user.name=test -c user.email=test@example.com commit -qm 'Open the shop'`)
	git, err := exec.LookPath("git")
	rig.Must(t, err)
	server, certificate := fixture.HTTPS(&cgi.Handler{
		Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1"},
	})
	t.Cleanup(server.Close)
	return server.Listener.Addr().String(), certificate
}
