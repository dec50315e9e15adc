// Package hosttest gives a test real guests, and cleans up after it.
package hosttest

import (
	"context"
	"log/slog"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/printable"
)

// New returns a host that is private to the test, so parallel tests may use the same session names.
// When the test ends or its process dies, the host's VMs are killed and its sessions are deleted.
// If the test has failed, the end of each guest's console is logged first.
//
// Like `waxvm run`, the host uses the images and snapshots in the user's state directory, but none of its sessions.
// The test fails if the host can't be opened, for example without the assets or on a system other than Linux.
func New(t testing.TB) *host.Host {
	t.Helper()
	return Open(t, host.Config{})
}

// Open is like [New], but takes a Config, for example to set a gateway.
// It always sets Throwaway. If Logger is nil, the host logs to the test's output.
func Open(t testing.TB, config host.Config) *host.Host {
	t.Helper()
	config.Throwaway = true
	if config.Logger == nil {
		config.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	}
	h, err := host.Open(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if t.Failed() {
			logConsoles(t, h)
		}
		if err := h.Close(); err != nil {
			t.Error(err)
		}
	})
	return h
}

func logConsoles(t testing.TB, h *host.Host) {
	const shown = 4 << 10
	ctx := context.Background() // the test's context has ended
	sessions, _ := h.List(ctx)  // fails if the test has closed the host
	for _, info := range sessions {
		if s, err := h.Session(ctx, info.Name); err == nil {
			logs, _ := s.Logs(ctx)
			t.Logf("console of %s:\n%s", info.Name, printable.Lines(string(logs.Console[max(0, len(logs.Console)-shown):])))
		}
	}
}
