//go:build linux && slow

package checkpoints

import (
	"strings"
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestSlowRandomHistoryThroughKills(t *testing.T) {
	t.Parallel()
	h := newHistory(t, *seed<<32)
	h.play("call save call restore call undo") // shows how long each takes, for the kills
	for range rig.UnlessShort(4, 1) {
		moves := strings.Fields(strings.Repeat("call call call call call call killed-call undo killed-undo redo killed-redo ", 3) + "save")
		h.random.Shuffle(len(moves), func(i, j int) { moves[i], moves[j] = moves[j], moves[i] })
		h.play(strings.Join(moves, " ") + " killed-restore call")
	}
	h.finish()
}
