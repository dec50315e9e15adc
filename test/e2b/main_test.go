//go:build linux

// Package e2b runs E2B's own SDKs against `waxvm serve --listen`. The tests are in python/ and typescript/.
// The Go code here gives each file of them a daemon of its own, in a network namespace that has only loopback.
package e2b

import (
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
