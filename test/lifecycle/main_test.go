//go:build linux

// Package lifecycle tests how sessions boot, sleep, pause, fork and move, and how they survive crashes and a full disk.
package lifecycle

import (
	"log"
	"os"
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestMain(m *testing.M) {
	dir := os.Getenv(hostProcessEnv)
	if dir == "" {
		rig.Main(m)
	} else if err := runHostProcess(dir); err != nil {
		log.Fatal(err)
	}
}
