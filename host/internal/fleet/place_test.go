//go:build linux

package fleet

import (
	"fmt"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/vmm"
)

func TestOffers(t *testing.T) {
	old := vmm.Platform{VMM: "old"}
	nodes := []Member{
		{Node: state.Node{Name: "idle"}, Memory: 8, Free: 0, Idle: 8},
		{Node: state.Node{Name: "roomy"}, Memory: 8, Free: 6},
		{Node: state.Node{Name: "draining"}, Memory: 8, Free: 8, Draining: true},
		{Node: state.Node{Name: "small"}, Memory: 1, Free: 1},
		{Node: state.Node{Name: "old"}, Memory: 8, Free: 2, Platform: old},
	}
	for _, test := range []struct {
		demand demand
		want   string
	}{
		{demand{memory: 2, needsRoom: true}, "if-room: roomy old idle; if-room-after-eviction: idle roomy old"},
		{demand{memory: 2}, "always: roomy old small"},
		{demand{memory: 2, needsRoom: true, saved: &old}, "if-room: old; if-room-after-eviction: old; if-room: roomy idle; if-room-after-eviction: idle roomy"},
		{demand{memory: 2, needsRoom: true, saved: &old, mustResume: true}, "if-room: old; if-room-after-eviction: old"},
		{demand{memory: 9, needsRoom: true}, ""},
	} {
		var got string
		var last condition
		for _, o := range test.demand.offers(nodes) {
			if o.when != last {
				got, last = got+fmt.Sprintf("; %s:", o.when), o.when
			}
			got += " " + o.to.Name
		}
		if got = strings.TrimPrefix(got, "; "); got != test.want {
			t.Errorf("%+v gets the offers %q, want %q", test.demand, got, test.want)
		}
	}
}
