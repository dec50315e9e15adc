//go:build !linux

package cli

import (
	"context"
	"io"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

// Guests run only on Linux. On other systems there is no state directory to read, and doctor and setup fail.

func storedNames() (sessions, snapshots []string)       { return nil, nil }
func lockBuild(context.Context, string) (func(), error) { return func() {}, nil }

func diagnose(context.Context, *stderrlog.Logger, io.Writer, bool, bool) error { return needsLinux() }
func setUp(context.Context, *stderrlog.Logger, string, string) error           { return needsLinux() }

// needsLinux returns the error that host.Open gives on this system.
func needsLinux() error {
	_, err := host.Open(host.Config{})
	return withoutSession(err)
}
