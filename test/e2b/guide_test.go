//go:build linux && e2b

package e2b

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/test/internal/manual"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// followGuide runs the guide for Python and TypeScript as a new user who has installed the SDKs.
func followGuide(t *testing.T) {
	const path = "docs/guides/python-typescript.md"
	for install, pins := range map[string]string{"python3 -m venv": "python/sdk.txt", "npm install": "typescript/package.json"} {
		version := regexp.MustCompile(`e2b(?:==|@)(\S+)`).FindStringSubmatch(manual.FindBlock(t, path, install))[1]
		if text := rig.ReadText(t, pins); !strings.Contains(text, "e2b=="+version) && !strings.Contains(text, `"e2b": "`+version) {
			t.Errorf("the guide installs e2b %s, but %s has another version", version, pins)
		}
	}
	python, err := python()
	rig.Must(t, err)
	node, err := node()
	rig.Must(t, err)
	project, err := nodeProject()
	rig.Must(t, err)
	stockFile(t, "e2b-base")

	c := rig.NewDaemonCLI(t, append(rig.StockEnv(t), "WAXVM_JAIL=off", "DO_NOT_TRACK=1")...)
	rig.Must(t, os.Symlink(filepath.Join(project, "node_modules"), filepath.Join(c.Home, "node_modules"))) // Node looks above the page's directory too
	c.Env = append(c.Env, "SDK_PATH="+filepath.Dir(python)+":"+filepath.Dir(node))
	manual.RunCommands(c, manual.ReadPage(t, path), "PATH=$SDK_PATH:$PATH", rig.Offline(t)...)
}
