//go:build linux

// Package checkpoints tests checkpoints, diffs and undo in real guests.
package checkpoints

import (
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
