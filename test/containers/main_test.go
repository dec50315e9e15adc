//go:build linux && slow

// Package containers tests Docker, Compose and Podman in guests, with a registry and a package mirror on loopback.
package containers

import (
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
