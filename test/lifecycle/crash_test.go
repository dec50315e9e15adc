//go:build linux

package lifecycle

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestBootIsTriedAgainAfterAnEarlyPanic(t *testing.T) {
	t.Parallel()
	qemu, err := exec.LookPath(guestQEMU())
	rig.Must(t, err)
	wrapper := filepath.Join(t.TempDir(), "qemu")
	rig.Must(t, os.WriteFile(wrapper, fmt.Appendf(nil, `#!/bin/bash
[[ $* == *-append* ]] && mkdir "$0.tried" 2>/dev/null && set -- "${@/init=\/init/init=/missing}"
exec %q "$@"`, qemu), 0o755))
	s := rig.Create(t, rig.OpenHost(t, host.Config{VMM: "qemu", QEMU: wrapper, Blanks: "off"}), "unlucky", host.Spec{Memory: rig.MinMemory})
	rig.WantOutput(t, s, "echo booted", "booted\n")
	if logs, err := s.Logs(rig.Context(t)); bytes.Count(logs.Console, []byte("Kernel panic -")) == 0 {
		t.Errorf("the first boot did not panic (%v):\n%s", err, logs.Console)
	}
}

func guestQEMU() string {
	if runtime.GOARCH == "arm64" {
		return "qemu-system-aarch64"
	}
	return "qemu-system-x86_64"
}
