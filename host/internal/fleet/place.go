//go:build linux

package fleet

import (
	"cmp"
	"context"
	"slices"

	"github.com/waxvm/waxvm/host/internal/printable"
	"github.com/waxvm/waxvm/host/internal/server"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/errkind"
)

// maxOffers is how many nodes are asked on each condition. A Lease is a few seconds old, so only the node itself knows if it has room.
const maxOffers = 3

var (
	errNoNode = errkind.Unreachable.Errorf("no node can take the session now: each is draining, doesn't answer, or can't reach Kubernetes; try again")
	errNoRoom = errkind.NoCapacity.Errorf("every node is full, and no session came free in time; try again, allow longer, or add a node")
)

// A demand is what a session without an owner asks of one.
type demand struct {
	memory     int64
	needsRoom  bool
	saved      *vmm.Platform // of its saved memory, if it has any
	mustResume bool          // it is to stay paused, rather than lose that memory or wait
}

func demandOf(dir state.Dir) demand {
	d := demand{memory: dir.NeededMemory()}
	if saved, unusable := dir.Memory(); unusable == nil {
		d.saved = &saved.Boot.Platform
	}
	return d
}

// canResumeOn reports whether the session would lose nothing by waking on a platform.
func (d demand) canResumeOn(platform vmm.Platform) bool {
	return d.saved == nil || *d.saved == platform
}

// An offer is one try at giving a session an owner.
type offer struct {
	to   Member
	when condition
}

// place gives a session to a node, which then serves the RPC. It returns either an obstacle, or the outcome of the RPC.
func (n *Node) place(ctx context.Context, rpc *server.RPC, dir state.Dir) (*obstacle, error) {
	d := demandOf(dir)
	d.needsRoom, d.mustResume = rpc.Needs == server.NeedsMemory, mustResume(ctx)
	nodes := append([]Member{n.describe()}, n.members.current()...) // this one first, so that a tie saves the relay
	largest := slices.MaxFunc(nodes, func(a, b Member) int { return cmp.Compare(a.Memory, b.Memory) }).Memory
	if d.needsRoom && d.memory > largest && n.members.hasLease() {
		return nil, errkind.NoCapacity.Errorf("the session needs %s of memory, and the largest node allows %s in all; give it less, or raise that limit",
			printable.Size(d.memory), printable.Size(largest))
	}
	blocked := &obstacle{errNoNode, patience}
	for _, o := range d.offers(nodes) {
		n.members.debit(o.to.ID, d.memory) // before the RPC, which may last
		got, err := n.ask(ctx, rpc, o.to.Node, o.when)
		if got == served {
			return nil, err
		}
		n.members.debit(o.to.ID, -d.memory)
		if got == notOwner { // another request has been quicker
			return &obstacle{errHandover, forever}, nil
		}
		if got == full {
			blocked = &obstacle{errNoRoom, forever}
		}
	}
	if d.mustResume {
		blocked.limit = 0
	}
	return blocked, nil
}

// offers returns the nodes to ask, in order. Those that can resume the session's memory come first, even if they must
// evict an idle session for it. Within each group, those with the most free memory come first.
func (d demand) offers(nodes []Member) (offers []offer) {
	var resuming, booting []Member
	for _, node := range nodes {
		switch {
		case node.Draining, d.needsRoom && node.Memory < d.memory:
		case d.canResumeOn(node.Platform):
			resuming = append(resuming, node)
		case !d.mustResume:
			booting = append(booting, node)
		}
	}
	best := func(group []Member, when condition, room func(Member) int64) {
		slices.SortStableFunc(group, func(a, b Member) int { return cmp.Compare(room(b), room(a)) })
		for _, node := range group[:min(len(group), maxOffers)] {
			offers = append(offers, offer{node, when})
		}
	}
	free := func(m Member) int64 { return m.Free }
	for _, group := range [][]Member{resuming, booting} {
		if d.needsRoom {
			best(group, ifRoom, free)
			best(group, ifRoomAfterEviction, func(m Member) int64 { return m.Free + m.Idle })
		} else {
			best(group, always, free)
		}
	}
	return offers
}
