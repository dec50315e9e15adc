//go:build linux

package fleet

import (
	"errors"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/cond"
)

// tidyInterval is the least time between two rounds of the fleet's chores. A round looks at every session,
// so the node also rests nine times as long as the last round took.
const tidyInterval = time.Minute

// tidy does the fleet's chores for as long as this node has the lock for them, and otherwise only its own.
func (n *Node) tidy() {
	ctx := n.engine.Context()
	var unlock func()
	defer func() {
		if unlock != nil {
			unlock()
		}
	}()
	var due time.Time
	for next := true; next; next = cond.Sleep(ctx, LeaseDuration) {
		n.volume.Tidy()
		if unlock == nil {
			unlock, _ = n.volume.Lock(ctx, filepath.Join(n.options.Volume, "chores"), unix.LOCK_EX|unix.LOCK_NB) // usually another node has it
			if unlock != nil {
				n.loops.Go(n.keepResuming)
			}
		}
		err := n.removeDeadNodes()
		if began := time.Now(); unlock != nil && !began.Before(due) {
			err = errors.Join(err, n.doChores())
			due = time.Now().Add(max(tidyInterval, 9*time.Since(began)))
		}
		if err != nil && ctx.Err() == nil {
			n.logger.Warn("can't tidy the volume", "error", err)
		}
	}
}

func (n *Node) keepResuming() {
	for ctx := n.engine.Context(); cond.Sleep(ctx, renewInterval); {
		n.resumeDrained(ctx)
	}
}

func (n *Node) doChores() error {
	end, err := n.engine.Begin()
	if err != nil {
		return err
	}
	defer end()
	return n.engine.Tidy()
}

// removeDeadNodes frees what the nodes that have died still hold of the projects' quotas.
func (n *Node) removeDeadNodes() error {
	joined, err := n.volume.Nodes()
	for _, id := range joined {
		if !n.members.isLive(id) {
			err = errors.Join(err, n.volume.RemoveIfDead(id))
		}
	}
	return err
}

// balance lets the other nodes have memory and sessions that this one is holding up.
func (n *Node) balance() {
	for cond.Sleep(n.engine.Context(), time.Second) {
		n.engine.KeepShares()
		n.shed()
	}
}
