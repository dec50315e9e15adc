//go:build linux

// Package cli tests bin/waxvm as a user runs it, with its daemon and its MCP server.
package cli

import (
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
