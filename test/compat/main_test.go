//go:build linux

// Package compat tests that today's code opens what the release stored, and keeps what its manual promised.
// The tests with the tag compat need the release itself, so `make compat` runs those.
package compat

import (
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
