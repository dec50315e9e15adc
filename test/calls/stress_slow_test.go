//go:build linux && slow

package calls

import (
	"testing"
)

func TestSlowCallStatusIsNotLostToTheReaper(t *testing.T) { raceWithReaper(t, 500) }

func TestSlowCallOutputIsNeverCut(t *testing.T) { raceOutputWithExit(t, 50) }
