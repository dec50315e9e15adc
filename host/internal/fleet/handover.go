//go:build linux

package fleet

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/engine"
	"github.com/waxvm/waxvm/host/internal/server"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A node owns a session for as long as it has the session's VM, or any request about it. To hand over a session that has
// no VM, the node ends those requests. Their clients lose their connections, and their next attempts find a new owner.

const (
	// handoverTime is how long a node then refuses the session's requests. A copy that is in progress can keep the session regardless.
	handoverTime = 2 * time.Second
	// exportGrace is how long a draining node lets an export go on. The client then carries on with it through the next owner.
	exportGrace = 10 * time.Second
)

// errMoving reaches a client as a lost connection.
var errMoving = errkind.Draining.Errorf("the session is moving to another node")

// requests has the requests that this node is serving, by the full name of their session.
type requests struct {
	mu        sync.Mutex
	open      map[*server.RPC]func() // the function ends the request
	departing map[string]bool
}

func fullName(rpc *server.RPC) string { return protocol.FullName(rpc.Project.Name(), rpc.Session) }

func (r *requests) add(rpc *server.RPC, end func()) (remove func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.open[rpc] = end
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.open, rpc)
	}
}

func (r *requests) isDeparting(name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.departing[name]
}

func (r *requests) handOver(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.departing[name] = true
	time.AfterFunc(handoverTime, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.departing, name)
	})
	for rpc, end := range r.open {
		if fullName(rpc) == name {
			end()
		}
	}
}

// serveUntilHandover serves an RPC about a session that this node has. A drain hands over every session.
func (n *Node) serveUntilHandover(ctx context.Context, rpc *server.RPC) error {
	isExport := rpc.Method == pb.MoveService_Export_FullMethodName
	if rpc.HoldsDrain && !isExport {
		return rpc.ServeHere(ctx)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	end := func() {
		cancel(errMoving)
		time.AfterFunc(time.Second, rpc.Cut) // the handler may be blocked on a client that doesn't read
	}
	defer context.AfterFunc(n.engine.Draining(), func() {
		if !isExport || cond.Sleep(ctx, exportGrace) {
			end()
		}
	})()
	if !isExport {
		defer n.requests.add(rpc, end)()
	}
	err := rpc.ServeHere(ctx)
	if _, answered := errkind.Of(err); err != nil && !answered && context.Cause(ctx) == errMoving { //nolint:errorlint // that very cause
		return errMoving
	}
	return err
}

// shed hands over a session whose wake waits for this node's memory, if another node has room for it.
func (n *Node) shed() {
	self := n.describe()
	if self.Free+self.Idle >= 0 {
		return
	}
	others := n.members.others()
	for _, p := range n.engine.Projects() {
		if i := slices.IndexFunc(p.QueuedWakes(), func(name string) bool { return n.shedIfRoom(p, name, others) }); i >= 0 {
			return // the next round sees what that has changed
		}
	}
}

func (n *Node) shedIfRoom(p *engine.Project, name string, others []Member) bool {
	d := demandOf(p.Dir(name))
	d.mustResume = d.canResumeOn(n.platform)
	hasRoom := slices.ContainsFunc(others, func(m Member) bool {
		return !m.Draining && m.Free+m.Idle >= d.memory && (!d.mustResume || d.canResumeOn(m.Platform))
	})
	if hasRoom {
		n.requests.handOver(protocol.FullName(p.Name(), name))
	}
	return hasRoom
}
