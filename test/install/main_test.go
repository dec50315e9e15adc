//go:build linux && slow

// Package install tests the ways to build and install waxvm, and its systemd units.
package install

import (
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
