//go:build linux

package manual

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/examples/agent/standin"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// pageSetups run the pages that assume some files or servers, and check the effects that those pages don't print.
var pageSetups = map[string]func(c rig.CLI, page Page){
	"docs/cli.md": func(c rig.CLI, page Page) {
		server, certificate := fixture.HTTPS(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/user" && r.Header.Get("Authorization") != "Bearer fake-value" {
				w.WriteHeader(http.StatusUnauthorized)
			}
		}))
		defer server.Close()
		RunCommands(c, page, ServerSetup(c, server.Listener.Addr().String(), certificate)+`
			echo fake-value >token.txt
			mkdir -p app/dist dist && touch app/dist/index.html
			printf '#!/bin/sh\necho hello\n' >dist/hello && chmod +x dist/hello`)
		_, err := os.Stat(filepath.Join(c.Home, "public/index.html"))
		rig.Must(c.T, err)
	},
	"docs/desktop.md": func(c rig.CLI, page Page) {
		c.Env = append(c.Env, rig.StockEnv(c.T)...)
		RunCommands(c, page, "")
	},
	"docs/embedding.md": func(c rig.CLI, page Page) { // only the release's page has commands
		rig.Must(c.T, fixture.Build(rig.Context(c.T), filepath.Join(c.Home, "service"), "host/examples/service"))
		rig.Must(c.T, unix.Mkfifo(filepath.Join(c.Home, "address"), 0o600))
		rig.Must(c.T, os.Symlink(rig.StateDir(c.T), filepath.Join(c.Home, "service-state")))
		// The service takes a free port, which curl dials in place of 8080.
		RunCommands(c, page, `
			go() { WAXVM_ASSETS=`+rig.AssetsDir+` exec ./"${2##*/}" "${@:3}" -listen 127.0.0.1:0 >address; }
			curl() { [[ $url ]] || read -r url <address; command curl -sS --connect-to "::${url#http://}" "$@"; }
			trap 'kill $!; wait' EXIT`)
	},
	"docs/harness.md": func(c rig.CLI, page Page) {
		model, err := standin.Start("fake-key", map[string]string{"What kernel are you on?": "uname"})
		rig.Must(c.T, err)
		defer model.Close()
		RunCommands(c, page, ServerSetup(c, model.Address, model.CA)+"echo fake-key >anthropic.key; ln -s "+rig.BinDir+" bin")
	},
	"docs/images.md": func(c rig.CLI, page Page) {
		RunCommands(c, page, "mkdir tree && touch tree/file")
	},
	"docs/operating.md": func(c rig.CLI, page Page) {
		other := rig.NewDaemonCLI(c.T)
		RunCommands(c, page, `waxvm create dev; ssh() { WAXVM_DIR=`+other.Dir+` "${@:2}"; }`)
	},
	"docs/patching.md": func(c rig.CLI, page Page) {
		RunCommands(c, page, "ln -s "+rig.AssetsDir+"/base.img app-1.img; ln -s "+rig.BinDir+"/test/tools.img app-2.img")
		c.WantOutput("[]\n", "ls", "--outdated", "--json")
		c.WantOutput("draft\n", "exec", "dev", "--", "cat", "notes.txt")
		left := rig.CLIJSON[[]struct{ Name string }](c, "snapshot", "ls", "--json")
		if len(left) != 1 {
			c.T.Fatalf("the snapshots are %v, want only that of the first move", left)
		}
		c.OK("snapshot", "rm", left[0].Name)
	},
	"docs/previews.md": runWithListener,
	"docs/snapshots.md": func(c rig.CLI, page Page) {
		RunCommands(c, page, "")
		c.OK("snapshot", "rm", "warm")
	},
	"docs/ssh.md": func(c rig.CLI, page Page) {
		// OpenSSH finds its configuration through /etc/passwd, and not through HOME.
		RunCommands(c, page, `export GIT_SSH_COMMAND="ssh -F $HOME/.ssh/waxvm.conf"
			ssh() { command $GIT_SSH_COMMAND "$@"; }; scp() { command scp -F ~/.ssh/waxvm.conf "$@"; }`)
	},
}

// runWithListener runs a page beside a daemon that listens on a free port of loopback, which stands in for the page's host.
func runWithListener(c rig.CLI, page Page) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(c.T, err)
	url := "https://" + free.Addr().String()
	free.Close()
	defer c.StartServe("--listen", url)(unix.SIGTERM)
	RunCommands(c, page, `cp "$WAXVM_DIR/tls/ca.pem" .
		waxvm() { WAXVM_HOST=${WAXVM_HOST:+`+url+`} command waxvm "$@"; }
		curl() { command curl --cacert ca.pem --noproxy '*' "$@"; }
		trap 'waxvm rm dev' EXIT`)
}

// ServerSetup returns the lines of a setup script with which each name that a page allows leads to a server.
func ServerSetup(c rig.CLI, address string, certificate []byte) string {
	rig.Must(c.T, os.WriteFile(filepath.Join(c.Home, "server.pem"), certificate, 0o600))
	return fmt.Sprintf("SERVER=%s SERVER_CA=$HOME/server.pem\n", address)
}

// RunPage runs a page's commands as a new user, after the setup that the page takes for granted.
// It returns that user.
func RunPage(t *testing.T, page Page) rig.CLI {
	c := rig.NewDaemonCLI(t)
	if run := pageSetups[page.Path]; run != nil {
		run(c, page)
	} else {
		RunCommands(c, page, "")
	}
	return c
}
