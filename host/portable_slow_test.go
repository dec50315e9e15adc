//go:build linux && slow

package host_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// WebAssembly under Node is the one other system that a Linux machine can run.
func TestSlowOpenOnAnotherSystem(t *testing.T) {
	// Go's runner takes only a small environment.
	cmd := exec.CommandContext(t.Context(), "sh", "-c",
		`go test -count=1 -v -run TestOpenNeedsLinux -exec "env -i 'PATH=$PATH' '$(go env GOROOT)/lib/wasm/go_js_wasm_exec'"`)
	cmd.Env = append(os.Environ(), "GOOS=js", "GOARCH=wasm")
	if said, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(said), "--- PASS: TestOpenNeedsLinux") {
		t.Errorf("%v\n%s", err, said)
	}
}

// Checking types misses what only the compiler and the linker find, such as a function with no body on one system.
func TestSlowCommandLinksOnOtherSystems(t *testing.T) {
	for system, cpu := range map[string]string{"darwin": "arm64", "windows": "amd64"} {
		cmd := exec.CommandContext(t.Context(), "go", "build", "-o", filepath.Join(t.TempDir(), "waxvm"), module+"/host/cmd/waxvm")
		cmd.Env = append(os.Environ(), "GOOS="+system, "GOARCH="+cpu, "CGO_ENABLED=0")
		if said, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("build for %s/%s: %v\n%s", system, cpu, err, said)
		}
	}
}
