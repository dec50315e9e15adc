//go:build linux

package fleet

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/waxvm/waxvm/host/internal/admission"
	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/server"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const (
	// patience is how long a request waits for a part of the fleet that does not answer.
	patience = 30 * time.Second
	// lastChance is that time for a node whose Lease has expired. Another node may be taking over from it just then.
	lastChance = 2 * time.Second
	forever    = time.Duration(1<<63 - 1)
)

// An obstacle is why no node has served a request yet. If it lasts for so long, or nearly until the request's deadline, it is the request's error.
type obstacle struct {
	err   error
	limit time.Duration
}

// route is the node's [server.Router].
func (n *Node) route(ctx context.Context, rpc *server.RPC) error {
	if rpc.Method == pb.SessionService_Drain_FullMethodName { // it waits for the volume with no limit, since the VMs die if it fails
		if err := n.drain(ctx); err != nil {
			return err
		}
	} else if err := n.waitForVolume(ctx); err != nil {
		return err
	}
	switch {
	case rpc.FromPeer:
		return n.serveForPeer(ctx, rpc)
	case rpc.Session != "":
		return n.routeToSession(ctx, rpc)
	case conditionOf(ctx) == always: // this node's own part of one of the next two
	case rpc.Method == pb.SessionService_GetLoad_FullMethodName:
		return n.gatherLoad(ctx, rpc)
	case rpc.Method == pb.SessionService_WatchEvents_FullMethodName:
		return n.gatherEvents(ctx, rpc)
	}
	return rpc.ServeHere(ctx)
}

// waitForVolume holds a request back while the volume is silent. Otherwise each request would take a thread, which nothing could free.
func (n *Node) waitForVolume(ctx context.Context) error {
	if n.volume.IsSafe() {
		return nil
	}
	waiting, cancel := admission.ShortlyBeforeDeadline(ctx)
	defer cancel()
	waiting, cancel = context.WithTimeout(waiting, patience)
	defer cancel()
	err := n.volume.WaitUntilSafe(waiting)
	if errors.Is(err, context.DeadlineExceeded) {
		return errVolumeSilent
	}
	return err
}

// routeToSession has an RPC served by the node that owns its session, and gives the session an owner if need be.
func (n *Node) routeToSession(ctx context.Context, rpc *server.RPC) error {
	if got, err := n.serveIfAble(ctx, rpc, ifOwner); got == served {
		return err
	}
	if address, ok := n.owners.get(rpc); ok {
		if got, err := n.relay(ctx, rpc, address, ifOwner); got == served {
			return err
		}
	}
	waiting, cancel := admission.ShortlyBeforeDeadline(ctx)
	defer cancel()
	began := time.Now()
	since := map[time.Duration]time.Time{} // when an obstacle with each limit was first met
	for {
		blocked, err := n.tryToRoute(ctx, rpc)
		if blocked == nil {
			return err
		}
		if since[blocked.limit].IsZero() {
			since[blocked.limit] = time.Now()
		}
		if time.Since(since[blocked.limit]) >= blocked.limit {
			return blocked.err
		}
		// Nothing announces that a lock has been freed, or that a node has room again.
		if !cond.Sleep(waiting, min(2*time.Millisecond+time.Since(began)/4, time.Second/2)) {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			return blocked.err
		}
		if err := n.waitForVolume(ctx); err != nil {
			return err
		}
	}
}

var (
	errHandover = errkind.Unreachable.Errorf("the session is passing from one node to another; try again")
	errNotAwake = errkind.Interrupted.Errorf("the session is not awake in that boot")
)

// tryToRoute returns either an obstacle, or the outcome of the RPC.
func (n *Node) tryToRoute(ctx context.Context, rpc *server.RPC) (*obstacle, error) {
	dir := rpc.Project.Dir(rpc.Session)
	owner, err := dir.Owner()
	switch {
	case err != nil:
		return nil, err
	case owner == nil && (rpc.Needs == server.PrefersOwner || dir.IsGone()):
		return nil, rpc.ServeHere(ctx)
	case owner == nil && rpc.Needs == server.NeedsAwake:
		return nil, errNotAwake
	case owner == nil:
		return n.place(ctx, rpc, dir)
	case owner.Node == state.Node{}:
		return &obstacle{errHandover, patience}, nil
	}
	got, err := n.ask(ctx, rpc, owner.Node, ifOwner)
	if got == served {
		return nil, err
	}
	if got == notOwner { // it answers, and so is taking the session or giving it up
		return &obstacle{errHandover, forever}, nil
	}
	blocked := &obstacle{limit: patience, err: errkind.Unreachable.Errorf(
		"the node %.80s has the session, and does not answer; the session is free once that node goes on, exits or loses its locks on the volume", owner.Node.Name)}
	if !n.members.isLive(owner.Node.ID) {
		blocked.limit = lastChance
	}
	return blocked, nil
}

// ask offers an RPC to a node, which may be this one.
func (n *Node) ask(ctx context.Context, rpc *server.RPC, to state.Node, when condition) (answer, error) {
	if to.ID == n.self.ID {
		return n.serveIfAble(ctx, rpc, when)
	}
	if to.Address == n.self.Address { // an earlier daemon in this one's place, whose locks the volume has yet to free
		return unavailable, nil
	}
	return n.relay(ctx, rpc, to.Address, when)
}

// serveIfAble serves an RPC about a session on this node, if the node has the session or can take it on that condition.
func (n *Node) serveIfAble(ctx context.Context, rpc *server.RPC, when condition) (answer, error) {
	release := rpc.Project.Retain(rpc.Session)
	if release == nil {
		var got answer
		var err error
		if release, got, err = n.take(ctx, rpc, when); release == nil {
			return got, err
		}
	}
	defer release()
	if mustResume(ctx) && !demandOf(rpc.Project.Dir(rpc.Session)).canResumeOn(n.platform) {
		n.requests.handOver(fullName(rpc))
	}
	if n.isDraining() || n.requests.isDeparting(fullName(rpc)) {
		if rpc.Needs == server.PrefersOwner {
			return served, rpc.ServeHere(ctx)
		}
		return notOwner, nil
	}
	if rpc.Method == pb.SessionService_PauseSession_FullMethodName { // the session is to stay paused
		_ = n.volume.RemoveAll(n.drainedFile(rpc.Project, rpc.Session)) // if this fails, the session may be woken once more
	}
	if err := acceptFromPeer(rpc); err != nil {
		return served, err
	}
	return served, n.serveUntilHandover(ctx, rpc)
}

// take makes this node the owner of a session. If it does not, release is nil, and the other results are those of serveIfAble.
func (n *Node) take(ctx context.Context, rpc *server.RPC, when condition) (release func(), _ answer, _ error) {
	if when == ifOwner {
		return nil, notOwner, nil
	}
	if n.isDraining() || n.requests.isDeparting(fullName(rpc)) || !n.members.hasLease() {
		return nil, unavailable, nil
	}
	forget := func() {}
	if when != always {
		var hasRoom bool
		if forget, hasRoom = rpc.Project.Expect(rpc.Project.Dir(rpc.Session).NeededMemory(), when == ifRoomAfterEviction); !hasRoom {
			return nil, full, nil
		}
	}
	disown, err := rpc.Project.Take(ctx, rpc.Session)
	if err == nil {
		return func() { forget(); disown() }, served, nil
	}
	forget()
	if errors.Is(err, state.ErrOwned) {
		return nil, notOwner, nil
	}
	return nil, served, err
}

// An ownerCache remembers which node last served each session, which spares most requests a look at the volume.
type ownerCache struct {
	mu        sync.Mutex
	addresses map[string]string // by the session's full name
}

func (c *ownerCache) get(rpc *server.RPC) (address string, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	address, ok = c.addresses[fullName(rpc)]
	return address, ok
}

// set notes a session's owner. An empty address forgets it.
func (c *ownerCache) set(rpc *server.RPC, address string) {
	const maxSessions = 100_000
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.addresses == nil || len(c.addresses) >= maxSessions {
		c.addresses = map[string]string{}
	}
	name := fullName(rpc)
	if address == "" {
		delete(c.addresses, name)
	} else {
		c.addresses[name] = address
	}
}
