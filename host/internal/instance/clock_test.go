//go:build linux

package instance

import (
	"testing"
	"time"
)

func TestClockIsSetAfterAJumpAndOtherwiseRarely(t *testing.T) {
	for jump, want := range map[time.Duration]int{0: 1, time.Minute: 4, -time.Hour: 4} {
		now := time.Unix(1e9, 0)
		watch, sets := clockWatch{last: now}, 0
		for now = now.Add(jump); now.Before(time.Unix(1e9, 0).Add(jump + 15*time.Minute)); {
			if now = now.Add(time.Second); watch.due(now) {
				sets++
			}
		}
		if sets != want {
			t.Errorf("in 15 minutes after a jump of %v it was set %d times, want %d", jump, sets, want)
		}
	}
}
