//go:build linux && slow && !kvm

package docs

import (
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/manual"
	"github.com/waxvm/waxvm/test/internal/rig"
)

const guidesDir = "docs/guides"

// guides follow each guide as a new user, after the setup that it takes for granted.
var guides = map[string]func(c rig.CLI, page manual.Page){
	"first-session.md": func(c rig.CLI, page manual.Page) {
		server, certificate := fixture.HTTPS(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		defer server.Close()
		manual.RunCommands(c, page, manual.ServerSetup(c, server.Listener.Addr().String(), certificate))
	},
	"coding-agent.md": func(c rig.CLI, page manual.Page) {
		manual.RunCommands(c, page, "")
		if got := rig.RunOnHost(c.T, c.Home+"/try/shop", "python3 -B test.py"); got != "ok\n" {
			c.T.Errorf("after the patch, the repository's test prints %q", got)
		}
	},
	"environment.md": func(c rig.CLI, page manual.Page) {
		wheels, err := fixture.Wheel("tabulate==0.9.0")
		rig.Must(c.T, err)
		index := http.StripPrefix("/simple/tabulate", http.FileServer(http.Dir(wheels)))
		server, certificate := fixture.HTTPS(index, "pypi.org", "files.pythonhosted.org")
		defer server.Close()
		c.Env = append(c.Env, rig.StockEnv(c.T)...)
		manual.RunCommands(c, page, manual.ServerSetup(c, server.Listener.Addr().String(), certificate))
	},
	"go-service.md": func(c rig.CLI, page manual.Page) {
		rig.Must(c.T, os.Symlink(rig.Root, filepath.Join(c.Home, "waxvm")))
		caches := strings.Fields(rig.RunOnHost(c.T, rig.Root, "go mod download; go env GOCACHE GOMODCACHE"))
		c.Env = append(c.Env, "GOCACHE="+caches[0], "GOMODCACHE="+caches[1], "GOPROXY=file://"+caches[1]+"/cache/download", "GOSUMDB=off",
			"GOFLAGS=-trimpath -tags=grpcnotrace", "CGO_ENABLED=0", // make builds with these flags, so the cache is warm
			"WAXVM_ASSETS="+rig.AssetsDir)
		// The service gets the user's state directory, and the reader stops the service before using waxvm there.
		runOffline(c, page, `
			mkdir -p try/computers && ln -s "$WAXVM_DIR" try/computers/service-state
			waxvm() { end_server; command waxvm "$@"; }`)
	},
	"shared-host.md": func(c rig.CLI, page manual.Page) {
		runOffline(c, page, `mkdir -p .local/state && ln -s "$WAXVM_DIR" .local/state/waxvm`)
	},
}

// guidesOfOtherSuites are followed by TestSlowClaudeCode, by the suite fleet and by the suite e2b.
var guidesOfOtherSuites = []string{"claude-code.md", "fleet.md", "python-typescript.md"}

func TestSlowGuides(t *testing.T) {
	t.Parallel()
	names, err := fs.Glob(os.DirFS(filepath.Join(rig.Root, guidesDir)), "*.md")
	rig.Must(t, err)
	for _, name := range names {
		if follow := guides[name]; follow != nil {
			t.Run(name, func(t *testing.T) { follow(rig.NewDaemonCLI(t), manual.ReadPage(t, filepath.Join(guidesDir, name))) })
		} else if !slices.Contains(guidesOfOtherSuites, name) {
			t.Errorf("no test follows %s", name)
		}
	}
}

// runOffline runs a page in a network of its own, where its ports are free. That namespace's root can't run the jailer.
func runOffline(c rig.CLI, page manual.Page, setup string) {
	c.Env = append(c.Env, "WAXVM_JAIL=off")
	manual.RunCommands(c, page, setup, rig.Offline(c.T)...)
}
