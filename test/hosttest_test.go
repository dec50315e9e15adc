//go:build linux

package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/hosttest"
)

// A failedTest claims to have failed, and keeps what is logged.
type failedTest struct {
	testing.TB
	log strings.Builder
}

func (f *failedTest) Failed() bool                    { return true }
func (f *failedTest) Logf(format string, args ...any) { fmt.Fprintf(&f.log, format, args...) }

func TestHosttest(t *testing.T) {
	dir := seededDir(t)
	t.Setenv("WAXVM_DIR", dir)
	t.Setenv("WAXVM_ASSETS", assetsDir)
	var failed failedTest
	t.Run("a user's test", func(t *testing.T) {
		s, err := hosttest.New(t).Create(t.Context(), "box", host.Spec{})
		if err != nil {
			t.Fatal(err)
		}
		if said, err := s.Command(t.Context(), "uname").Output(); string(said) != "Linux\n" {
			t.Fatalf("uname said %q, and %v", said, err)
		}

		if len(processesIn(dir)) == 0 {
			t.Error("the VM can't be found, so nor would one that is left")
		}
		failed.TB = t
		createNamed(t, hosttest.Open(&failed, host.Config{}), "box", host.Spec{})
		consoles, _ := filepath.Glob(dir + "/throwaway/*/sessions/box")
		for _, directory := range consoles {
			must(t, os.WriteFile(directory+"/console.log", []byte("last \x1b[0mwords"), 0o600))
		}
	})
	if log := failed.log.String(); log != "console of box:\nlast \\x1b[0mwords" {
		t.Errorf("a failed test has logged %q", log)
	}
	wantNoProcessIn(t, dir)
	wantNoSessionIn(t, dir)
}

func wantNoSessionIn(t *testing.T, dir string) {
	t.Helper()
	for _, shelf := range []string{"sessions", "throwaway"} {
		if left, _ := filepath.Glob(filepath.Join(dir, shelf, "*")); len(left) > 0 {
			t.Errorf("%q are left", left)
		}
	}
}
