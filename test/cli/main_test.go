//go:build linux

// Package cli tests bin/waxvm as a user runs it, with its daemon and its MCP server.
package cli

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// fakeVMM returns the path of a program that runs a shell script, to stand in for QEMU.
func fakeVMM(t *testing.T, script string) string {
	path := filepath.Join(t.TempDir(), "vmm")
	rig.Must(t, os.WriteFile(path, []byte("#!/bin/sh\n"+script+"\n"), 0o700))
	return path
}
