//go:build linux

// Package files tests reading, writing and copying the files of real guests.
package files

import (
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
