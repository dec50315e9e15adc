//go:build !linux

package cli

import (
	"context"
	"io"
	"os"
	"syscall"

	"github.com/waxvm/waxvm/host"
)

// No guest runs here, so there is none to name, resize or signal, and no image to look at or wait for.

func sessionNames() []string                              { return nil }
func snapshotNames() []string                             { return nil }
func hasDisplay(string) bool                              { return false }
func notifyOfResize(chan<- os.Signal)                     {}
func signalNamed(string) syscall.Signal                   { return 0 }
func turnToBuild(context.Context, string) (func(), error) { return func() {}, nil }

func diagnose(context.Context, io.Writer, bool) error     { return needsLinux() }
func setUp(context.Context, *voice, string, string) error { return needsLinux() }

// needsLinux says so in Open's words.
func needsLinux() error {
	_, err := host.Open(host.Config{})
	return withoutSession(err)
}
