//go:build linux && slow

package calls

import (
	"fmt"
	"slices"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestSlowCallsSpanPages(t *testing.T) {
	t.Parallel()
	s := rig.NewSession(t, rig.SharedDaemon(t), host.Spec{})
	var want, got []string
	for i := range 501 { // a full page, and one more
		cmd := s.Command(rig.Context(t), "true")
		cmd.ID = fmt.Sprint(i)
		rig.Must(t, cmd.Run())
		want = append(want, cmd.ID)
	}
	for call, err := range s.Calls(rig.Context(t)) {
		rig.Must(t, err)
		got = append(got, call.ID)
	}
	if !slices.Equal(got, want) {
		t.Errorf("listed %d calls, want all %d in order", len(got), len(want))
	}
}
