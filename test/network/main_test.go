//go:build linux

// Package network tests a host that is shared over the network: keys, projects, generated stubs and previews.
package network

import (
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
