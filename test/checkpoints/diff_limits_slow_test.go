//go:build linux && slow

package checkpoints

import (
	"fmt"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// Each of these changes is past one of the limits on what a diff remembers.
func TestSlowDiffOfLargeChangesInASmallGuest(t *testing.T) {
	t.Parallel()
	const count = 20_000
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Memory: rig.MinMemory, Checkpoints: 10})
	kindsOf := func(program string) map[string]int {
		kinds := map[string]int{}
		for _, words := range diffInWords(t, s, inPython(t, s, program)) {
			kinds[strings.Fields(words)[0]]++
		}
		return kinds
	}
	inPython(t, s, "os.mkdir('big'); os.mknod('same')")

	if got := kindsOf(fmt.Sprintf("for i in range(%d): os.mkdir('big/%%0200d' %% i)", count)); len(got) != 1 || got["added"] != count {
		t.Errorf("making %d directories gives %v", count, got)
	}
	wantDiffOf(t, s, "os.mknod('big/new')", "added big/new")
	wantDiffOf(t, s, "os.remove('big/new')", "removed big/new")
	got := kindsOf("os.rename('big', 'moved')")
	if got["renamed"] < 10_000 || got["added"] == 0 || got["added"] != got["removed"] || got["renamed"]+got["added"] != count+1 {
		t.Errorf("renaming %d directories gives %v", count+1, got)
	}
}
