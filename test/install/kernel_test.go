//go:build linux && slow

package install

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestSlowKernelBuildChecksItsOptions(t *testing.T) {
	t.Parallel()
	cache := t.TempDir()
	config, fragment := filepath.Join(cache, "config"), filepath.Join(cache, "mine.config")
	rig.Must(t, os.CopyFS(config, os.DirFS(rig.Root+"/kernel-config")))
	wantRefusal := func(says string, fragments ...string) {
		t.Helper()
		build := exec.CommandContext(t.Context(), filepath.Join(config, "build"), fragments...)
		build.Env = append(os.Environ(), "WAXVM_CACHE="+cache, "WAXVM_KERNEL_WORK="+filepath.Join(cache, "work"))
		if said, err := build.CombinedOutput(); err == nil || !strings.Contains(string(said), says) {
			t.Errorf("got %v: %s\nwant %q", err, said, says)
		}
	}

	rig.Must(t, os.WriteFile(fragment, []byte("\uFEFF# This needs CONFIG_MODULES.\r\n\r\nCONFIG_MODULE_UNLOAD=y\r\n"), 0o644))
	wantRefusal("kernel: CONFIG_MODULE_UNLOAD=y was dropped; check", fragment)

	for name, option := range map[string]string{"amd64": "MITIGATION_TSA", "arm64": "MITIGATE_SPECTRE_BRANCH_HISTORY"} {
		rig.RewriteFile(t, filepath.Join(config, name+".config"), func(text []byte) []byte {
			return bytes.ReplaceAll(text, []byte("CONFIG_"+option+"=y\n"), nil)
		})
	}
	wantRefusal("kernel: no fragment names CONFIG_MITIGAT")
}
