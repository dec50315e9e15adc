//go:build linux && slow

package calls

import (
	"testing"
)

func TestSlowCallKeepsItsStatusFromTheReaper(t *testing.T) { raceWithReaper(t, 500) }
