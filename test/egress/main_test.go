//go:build linux

// Package egress tests the gateway from inside real guests, with real clients and with servers on loopback.
package egress

import (
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
