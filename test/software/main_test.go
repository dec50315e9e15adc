//go:build linux

// Package software tests that a guest is an ordinary computer, on which software works as it does in Docker or on
// a plain Debian VM.
package software

import (
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
