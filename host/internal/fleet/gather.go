//go:build linux

package fleet

import (
	"context"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/waxvm/waxvm/host/internal/server"
	"github.com/waxvm/waxvm/host/internal/state"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// everyNode returns the live nodes, with this one first.
func (n *Node) everyNode() []state.Node {
	nodes := []state.Node{n.self}
	for _, other := range n.members.current() {
		nodes = append(nodes, other.Node)
	}
	return nodes
}

// sessionsOf returns a client of one node alone, which may be this one, and a context in which it acts for the caller of ctx.
func (n *Node) sessionsOf(ctx context.Context, node state.Node) (_ pb.SessionServiceClient, _ context.Context, err error) {
	var conn grpc.ClientConnInterface = n.loopback
	if node.ID != n.self.ID {
		if conn, err = n.peers.connect(ctx, node.Address); err != nil {
			return nil, nil, err
		}
	}
	header := server.HeaderForPeer(ctx)
	header.Set(relayHeader, string(always))
	return pb.NewSessionServiceClient(conn), metadata.NewOutgoingContext(ctx, header), nil
}

// gatherLoad adds up the loads of the nodes that answer.
func (n *Node) gatherLoad(ctx context.Context, rpc *server.RPC) error {
	nodes := n.everyNode()
	loads, errs := make([]*pb.GetLoadResponse, len(nodes)), make([]error, len(nodes))
	var asking sync.WaitGroup
	for i, node := range nodes {
		asking.Go(func() {
			ctx := ctx
			if node.ID != n.self.ID {
				var cancel func()
				ctx, cancel = context.WithTimeout(ctx, 2*connectTimeout)
				defer cancel()
			}
			if sessions, ctx, err := n.sessionsOf(ctx, node); err == nil {
				loads[i], errs[i] = sessions.GetLoad(ctx, &pb.GetLoadRequest{})
			}
		})
	}
	asking.Wait()
	total := loads[0]
	if total == nil {
		return errs[0]
	}
	for _, load := range loads[1:] {
		total.Awake += load.GetAwake()
		total.AwakeMemory += load.GetAwakeMemory()
		total.Queued += load.GetQueued()
		total.Warm += load.GetWarm()
	}
	return rpc.Stream.SendMsg(total)
}
