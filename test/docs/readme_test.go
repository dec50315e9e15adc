//go:build linux && !kvm && !quick

package docs

import (
	"testing"

	"github.com/waxvm/waxvm/test/internal/manual"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestManualReadme(t *testing.T) {
	t.Parallel()
	manual.RunCommands(rig.NewDaemonCLI(t), manual.ReadPage(t, "README.md"), "")
}
