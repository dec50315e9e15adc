//go:build linux

// Package images tests building, storing and booting images.
package images

import (
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
