//go:build linux && slow

package test

import (
	"testing"
	"time"
)

func TestSlowUseRacesWithReclaim(t *testing.T) {
	t.Parallel()
	raceWithReclaim(t, 100, time.Second)
}

func TestSlowFiftyWakesWithRoomForFour(t *testing.T) { wakeCrowd(t, 50) }

func TestSlowCallKeepsItsStatusFromTheReaper(t *testing.T) { raceWithReaper(t, 500) }

func TestSlowNoCallIsLostOrRepeated(t *testing.T) { callThroughFaults(t, 200, 6) }

func TestSlowPauseKeepsProcesses(t *testing.T) { pauseRepeatedly(t, 20) }

func TestSlowSnapshotLeavesItsSourceRunning(t *testing.T) { snapshotRepeatedly(t, 20) }
