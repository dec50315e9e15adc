//go:build linux

package calls

import (
	"testing"

	"github.com/waxvm/waxvm/host/desktop"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestScreenshotNeedsADisplay(t *testing.T) {
	_, err := desktop.New(rig.SharedSession(t)).Screenshot(rig.Context(t))
	rig.WantKind(t, err, desktop.ErrNoDisplay, "stock:desktop")
}
