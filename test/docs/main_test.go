//go:build linux

// Package docs tests that the manual and the example programs are true.
package docs

import (
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
