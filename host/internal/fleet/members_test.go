//go:build linux

package fleet

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/waxvm/waxvm/host/internal/state"
)

func TestLeaseIsJudgedByThisNodesClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := &members{node: &Node{}}
		lease := Lease{Member{Node: state.Node{ID: "other", Address: "there"}}, time.Now().Add(-time.Hour)} // its clock is far behind
		var silent, abandoned []string
		watch := func(d time.Duration) {
			for range d / renewInterval {
				time.Sleep(renewInterval)
				s, a := m.update([]Lease{lease}, []string{"other"})
				silent, abandoned = append(silent, s...), append(abandoned, a...)
			}
		}
		want := func(when string, live bool) {
			t.Helper()
			if m.isLive("other") != live {
				t.Errorf("%s, the node is live: %t", when, !live)
			}
		}
		watch(LeaseDuration)
		want("at first", true)
		time.Sleep(time.Hour)
		watch(LeaseDuration)
		want("after an outage of the API server", true)
		watch(2 * renewInterval)
		want("after a whole Lease without a renewal", false)
		if !slices.Equal(silent, []string{"there"}) || abandoned != nil {
			t.Errorf("silent: %q; abandoned: %q", silent, abandoned)
		}
		watch(deleteAfter)
		if !slices.Contains(abandoned, "other") {
			t.Error("the Lease is never deleted")
		}
		lease.Renewed = lease.Renewed.Add(time.Second)
		watch(renewInterval)
		want("after a renewal", true)
		m.update([]Lease{lease}, nil)
		want("when it is not on this volume", false)
	})
}
