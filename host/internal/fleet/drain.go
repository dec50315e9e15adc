//go:build linux

package fleet

import (
	"context"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/waxvm/waxvm/host/internal/engine"
	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/host/internal/server"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

var errDraining = errkind.Draining.Errorf("the node is draining")

func (n *Node) isDraining() bool { return n.engine.Draining().Err() != nil }

// drain pauses the node's sessions, and has other nodes resume them. It returns once the node owns none.
// From then on the node takes no session, but it still relays.
func (n *Node) drain(ctx context.Context) error {
	return n.engine.Evacuate(ctx, func(p *engine.Project, name string) {
		ctx := metadata.AppendToOutgoingContext(ctx, protocol.ProjectHeader, p.Name(), relayHeader, string(ifResumable))
		if _, err := retry.Do(ctx, pb.NewSessionServiceClient(n.loopback).WakeSession, &pb.WakeSessionRequest{Name: name}); err != nil {
			n.logger.Info("a session stays paused until its next use", "session", protocol.FullName(p.Name(), name), "reason", err)
		}
	})
}

// serveUntilDrained serves an RPC about a session that this node has. If a drain begins, the client loses its connection,
// and its next attempt is routed to the session's next node.
func (n *Node) serveUntilDrained(ctx context.Context, rpc *server.RPC) error {
	if rpc.HoldsDrain {
		return rpc.ServeHere(ctx)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(n.engine.Draining(), func() {
		cancel(errDraining)
		time.AfterFunc(time.Second, rpc.Cut) // the handler may be blocked on a client that doesn't read
	})()
	err := rpc.ServeHere(ctx)
	if _, answered := errkind.Of(err); err != nil && !answered && context.Cause(ctx) == errDraining { //nolint:errorlint // that very cause
		return errDraining
	}
	return err
}
