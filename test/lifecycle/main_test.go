//go:build linux

// Package lifecycle tests how sessions boot, sleep, pause, fork and move, and how they survive crashes and a full disk.
package lifecycle

import (
	"log"
	"os"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestMain(m *testing.M) {
	dir := os.Getenv(hostProcessEnv)
	if dir == "" {
		rig.Main(m, host.Spec{Memory: rig.MinMemory}, host.Spec{Memory: rig.SmallMemory})
	} else if err := runHostProcess(dir); err != nil {
		log.Fatal(err)
	}
}
