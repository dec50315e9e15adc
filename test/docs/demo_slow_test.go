//go:build linux && slow

package docs

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// These are the programs of `make demo` and `make demo-agent`.
func TestSlowDemos(t *testing.T) {
	t.Parallel()
	for _, demo := range []struct {
		name string
		args []string
		says string
	}{
		{"demo", nil, "the seal held"},
		{"agent", []string{"-harness", filepath.Join(rig.BinDir, "harness.img")}, "/v1/messages 200"},
	} {
		t.Run(demo.name, func(t *testing.T) {
			c, program := rig.NewCLI(t, "WAXVM_ASSETS="+rig.AssetsDir), filepath.Join(t.TempDir(), demo.name)
			rig.Must(t, fixture.Build(rig.Context(t), program, "host/examples/"+demo.name))
			cmd := c.Command(demo.args...)
			cmd.Path = program
			if got := c.Start(cmd).Finish(); got.Status != 0 || !strings.Contains(got.Stdout, demo.says) {
				t.Errorf("got %+v, want it to say %q", got, demo.says)
			}
			c.WantNothingLeft()
		})
	}
}
