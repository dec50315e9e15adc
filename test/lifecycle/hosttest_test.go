//go:build linux

package lifecycle

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/hosttest"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// A failedTest claims to have failed, and records what is logged.
type failedTest struct {
	testing.TB
	log strings.Builder
}

func (f *failedTest) Failed() bool { return true }

func (f *failedTest) Logf(format string, args ...any) { fmt.Fprintf(&f.log, format, args...) }

func TestHosttest(t *testing.T) {
	dir := rig.SeededDir(t)
	t.Setenv("WAXVM_DIR", dir)
	t.Setenv("WAXVM_ASSETS", rig.AssetsDir)
	var failed failedTest
	t.Run("a user's test", func(t *testing.T) {
		s, err := hosttest.New(t).Create(t.Context(), "box", host.Spec{})
		rig.Must(t, err)
		if said, err := s.Command(t.Context(), "uname").Output(); string(said) != "Linux\n" {
			t.Fatalf("uname said %q, and %v", said, err)
		}

		if len(rig.ProcessesIn(dir)) == 0 {
			t.Error("the VM can't be found, so nor would one that is left")
		}
		failed.TB = t
		rig.Create(t, hosttest.Open(&failed, host.Config{}), "box", host.Spec{})
		consoles, _ := filepath.Glob(dir + "/throwaway/*/sessions/box")
		for _, directory := range consoles {
			rig.Must(t, os.WriteFile(directory+"/console.log", []byte("last \x1b[0mwords"), 0o600))
		}
	})
	if log := failed.log.String(); log != "console of box:\nlast \\x1b[0mwords" {
		t.Errorf("a failed test has logged %q", log)
	}
	rig.WantNoProcessIn(t, dir)
	rig.WantNoSessionIn(t, dir)
}
