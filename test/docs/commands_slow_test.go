//go:build linux && slow && !kvm

package docs

import (
	"path/filepath"
	"testing"

	"github.com/waxvm/waxvm/test/internal/manual"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestSlowManual(t *testing.T) {
	t.Parallel()
	for _, page := range manual.ReadAll(t, rig.Root)[1:] {
		if !page.HasCommands(t) || filepath.Dir(page.Path) == guidesDir {
			continue
		}
		t.Run(filepath.Base(page.Path), func(t *testing.T) {
			c := manual.RunPage(t, page)
			if page.Path == "docs/desktop.md" {
				desktopSnippet(t, rig.Session(t, c.Connect(), "box"))
			}
		})
	}
}
