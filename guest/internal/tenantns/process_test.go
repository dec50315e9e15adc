//go:build linux

package tenantns

import (
	"testing"

	"golang.org/x/sys/unix"
)

// A lateGroup is a cgroup that a process joins just before each of the first few tries to remove it.
type lateGroup struct {
	latecomers, members int
	removed             bool
}

func (g *lateGroup) killAgain() { g.members = 0 }

func (g *lateGroup) rmdir() error {
	if g.latecomers > 0 {
		g.latecomers--
		g.members++
	}
	if g.members > 0 {
		return unix.EBUSY
	}
	g.removed = true
	return nil
}

func TestAProcessThatJoinsAfterTheKillIsKilled(t *testing.T) {
	g := &lateGroup{latecomers: 2}
	killUntilRemoved(g)
	if g.members > 0 || !g.removed {
		t.Errorf("the cgroup ended as %+v", *g)
	}
}
