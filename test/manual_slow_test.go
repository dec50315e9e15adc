//go:build linux && slow && !kvm

package test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/examples/agent/standin"
	"github.com/waxvm/waxvm/test/internal/fixture"
)

// pageRigs give the pages what they take for granted, and check what they don't print. Any other page needs nothing.
var pageRigs = map[string]func(c sessionCLI, page manualPage){
	"docs/cli.md": func(c sessionCLI, page manualPage) {
		server, certificate := fixture.HTTPS(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/user" && r.Header.Get("Authorization") != "Bearer fake-value" {
				w.WriteHeader(http.StatusUnauthorized)
			}
		}))
		defer server.Close()
		c.follow(page, c.serverScene(server.Listener.Addr().String(), certificate)+`
			echo fake-value >token.txt
			mkdir -p app/dist dist && touch app/dist/index.html
			printf '#!/bin/sh\necho hello\n' >dist/hello && chmod +x dist/hello`)
		_, err := os.Stat(filepath.Join(c.home, "public/index.html"))
		must(c.t, err)
	},
	"docs/desktop.md": func(c sessionCLI, page manualPage) {
		c.env = append(c.env, stockEnv(c.t)...)
		c.follow(page, "")
		desktopSnippet(c.t, sessionNamed(c.t, c.connect(), "box"))
	},
	"docs/embedding.md": func(c sessionCLI, page manualPage) {
		must(c.t, fixture.Build(testContext(c.t), filepath.Join(c.home, "service"), "host/examples/service"))
		must(c.t, unix.Mkfifo(filepath.Join(c.home, "address"), 0o600))
		must(c.t, os.Symlink(lastingDir(c.t), filepath.Join(c.home, "service-state")))
		// The service takes a free port, which curl dials in place of 8080.
		printed := c.follow(page, `
			go() { WAXVM_ASSETS=`+assetsDir+` exec ./"${2##*/}" "${@:3}" -listen 127.0.0.1:0 >address; }
			curl() { [[ $url ]] || read -r url <address; command curl -sS --connect-to "::${url#http://}" "$@"; }
			trap 'kill $!; wait' EXIT`)
		if got, want := printed[len(printed)-1], docBlock(c.t, page.path, "event:")+"\n"; got != want {
			c.t.Errorf("the stream is %q, want %q", got, want)
		}
	},
	"docs/harness.md": func(c sessionCLI, page manualPage) {
		model, err := standin.Start("fake-key", map[string]string{"What kernel are you on?": "uname"})
		must(c.t, err)
		defer model.Close()
		c.follow(page, c.serverScene(model.Address, model.CA)+"echo fake-key >anthropic.key; ln -s "+binDir+" bin")
	},
	"docs/images.md": func(c sessionCLI, page manualPage) {
		c.follow(page, "mkdir tree && touch tree/file")
	},
	"docs/operating.md": func(c sessionCLI, page manualPage) {
		other := newSessionCLI(c.t)
		c.follow(page, `waxvm create dev; ssh() { WAXVM_DIR=`+other.dir+` "${@:2}"; }`)
	},
	"docs/snapshots.md": func(c sessionCLI, page manualPage) {
		c.follow(page, "")
		c.ok("snapshot", "rm", "warm")
	},
}

// serverScene returns the lines that tell loopbackOnly of a server.
func (c sessionCLI) serverScene(address string, certificate []byte) string {
	must(c.t, os.WriteFile(filepath.Join(c.home, "server.pem"), certificate, 0o600))
	return fmt.Sprintf("SERVER=%s SERVER_CA=server.pem\n", address)
}

func TestSlowManual(t *testing.T) {
	t.Parallel()
	for _, page := range readManual(t)[1:] {
		followPage(t, page)
	}
}

// followPage runs a page's commands, if it has any, as a subtest.
func followPage(t *testing.T, page manualPage) {
	if len(page.commands(t)) == 0 {
		return
	}
	t.Run(filepath.Base(page.path), func(t *testing.T) {
		if c, rig := newSessionCLI(t), pageRigs[page.path]; rig != nil {
			rig(c, page)
		} else {
			c.follow(page, "")
		}
	})
}
