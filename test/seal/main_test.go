//go:build linux

// Package seal tests that a tenant can do ordinary work, and can neither break the seal nor harm the host.
package seal

import (
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
