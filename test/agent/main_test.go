//go:build linux && slow

// Package agent tests that a published coding agent works in a session, with a stand-in for its model.
package agent

import (
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
