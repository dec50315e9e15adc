//go:build linux

// Package calls tests calls in real guests: their input and output, signals, IDs, shells, terminals, ports and harness turns.
package calls

import (
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
