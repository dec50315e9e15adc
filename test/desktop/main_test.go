//go:build linux && slow

// Package desktop tests the stock desktop image, which takes long to build.
package desktop

import (
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
