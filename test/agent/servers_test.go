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

// shop is a project with a typo that its test finds.
var shop = fstest.MapFS{
	"package.json":     {Data: []byte(`{"name": "shop", "scripts": {"test": "node --test", "start": "node server.js"}}`)},
	"greeting.js":      {Data: []byte(`module.exports = "Helo, world\n";`)},
	"greeting.test.js": {Data: []byte(`require("node:assert").equal(require("./greeting"), "Hello, world\n");`)},
	"server.js":        {Data: []byte(`require("node:http").createServer((_, reply) => reply.end(require("./greeting"))).listen(3000);`)},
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
