//go:build linux

package test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
)

// lastingDir returns a directory for hosts that come and go. When the test ends, a last host removes
// its sessions, which must leave no process behind.
func lastingDir(t *testing.T) string { return lasting(t, seededDir(t)) }

func lasting(t *testing.T, dir string) string {
	t.Cleanup(func() {
		ctx := context.Background()
		h, err := host.Open(host.Config{Dir: dir, Assets: assetsDir})
		must(t, err)
		defer h.Close()
		sessions, err := h.List(ctx)
		for _, info := range sessions {
			for _, log := range []string{"console.log", "audit.log"} {
				if text, _ := os.ReadFile(sessionPath(dir, info.Name, log)); t.Failed() && len(text) > 0 {
					t.Logf("the end of %s's %s:\n%s", info.Name, log, text[max(0, len(text)-32<<10):])
				}
			}
			err = errors.Join(err, h.Remove(ctx, info.Name))
		}
		must(t, err)
		wantNoProcessIn(t, dir)
	})
	return dir
}

func sessionPath(dir, name, file string) string { return filepath.Join(dir, "sessions", name, file) }

// lastingHost opens a host whose VMs outlive it, by default in a new directory.
func lastingHost(t *testing.T, config host.Config) *host.Host {
	t.Helper()
	if config.Dir == "" {
		config.Dir = lastingDir(t)
	}
	if config.Assets == "" {
		config.Assets = assetsDir
	}
	h, err := host.Open(config)
	must(t, err)
	t.Cleanup(func() { must(t, h.Close()) })
	return h
}

// createNamed makes a session in a lastingDir.
func createNamed(t *testing.T, h *host.Host, name string, spec host.Spec) *host.Session {
	t.Helper()
	s, err := h.Create(testContext(t), name, spec)
	must(t, err)
	return s
}

func sessionNamed(t *testing.T, h *host.Host, name string) *host.Session {
	t.Helper()
	s, err := h.Session(testContext(t), name)
	must(t, err)
	return s
}

func infoOf(t *testing.T, s *host.Session) host.Info {
	t.Helper()
	info, err := s.Info(testContext(t))
	must(t, err)
	return info
}

func vmOf(t *testing.T, s *host.Session) host.VM {
	t.Helper()
	vm := infoOf(t, s).VM
	if vm == nil {
		t.Fatal("the session has no VM")
	}
	return *vm
}

func setIdleTimeout(t *testing.T, s *host.Session, timeout time.Duration) {
	t.Helper()
	must(t, s.Update(testContext(t), func(spec *host.Spec) { spec.IdleTimeout = timeout }))
}

func awaitAsleep(t *testing.T, s *host.Session) {
	t.Helper()
	pollUntil(t, "the session sleeps", func() bool { return infoOf(t, s).State == host.Asleep })
}

// unlessShort returns the size of a stress test.
func unlessShort(full, short int) int {
	if testing.Short() {
		return short
	}
	return full
}
