//go:build linux && !kvm

package e2b

import (
	"path/filepath"
	"testing"

	"github.com/waxvm/waxvm/test/internal/manual"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestPythonSDKBasics(t *testing.T) {
	python, err := sdkPython()
	rig.Must(t, err)
	s := startServer(t, byHeader)
	s.addTemplate("e2b-base", filepath.Join(rig.AssetsDir, "base.img")) // it stands in for the larger stock image
	run := s.pytest(python, "basics")
	rig.Must(t, run.Start())
	run.finish()

	readme := s.client(python, "-c", manual.FindBlock(t, "README.md", "from e2b import"))
	s.Start(readme).Finish().Want(t, rig.CLIResult{Stdout: "42\n\n"})
}
