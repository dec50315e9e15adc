//go:build linux

package fleet

import (
	"context"
	"errors"
	"io"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/host/internal/server"
)

// A node relays an RPC as it is, with one more header: the condition on which the other node is to serve it.
// If that node refuses, it has done nothing, and its answer is in the trailer of the same name. A client's further messages
// are passed on only once the node has sent its headers, so a refused RPC can be offered to the next node.
const relayHeader = "waxvm-relay"

// A condition says when a node is to serve an RPC.
type condition string

const (
	ifOwner             condition = "if-owner"
	ifRoom              condition = "if-room"
	ifRoomAfterEviction condition = "if-room-after-eviction"
	always              condition = "always"
	afterRefresh        condition = "after-refresh" // once it has read the projects and keys again
)

func conditionOf(ctx context.Context) condition {
	return condition(strings.Join(metadata.ValueFromIncomingContext(ctx, relayHeader), ""))
}

// mustResumeHeader marks a wake that must not cost the session its saved memory, and that doesn't wait for room.
const mustResumeHeader = "waxvm-must-resume"

func mustResume(ctx context.Context) bool {
	return len(metadata.ValueFromIncomingContext(ctx, mustResumeHeader)) > 0
}

// An answer is what a node has done with an RPC.
type answer string

const (
	served      answer = "served" // or it may have begun to, before the connection was lost
	notOwner    answer = "not-owner"
	full        answer = "full"
	unavailable answer = "unavailable" // it can't be reached, or takes no sessions
)

var (
	errLostPeer = status.Error(codes.Unavailable, "the node lost its connection to the session's node")
	errRefused  = status.Error(codes.Unavailable, "this node does not serve the session")
)

// relay offers an RPC about a session to the node at an address. If that node serves it, the error is the RPC's.
func (n *Node) relay(ctx context.Context, rpc *server.RPC, address string, when condition) (answer, error) {
	relaying, cancel := context.WithCancel(ctx)
	defer cancel()
	n.owners.set(rpc, address)
	stream, err := n.open(relaying, rpc, address, when)
	if err != nil {
		n.owners.set(rpc, "")
		return unavailable, nil //nolint:nilerr // nothing has been sent
	}
	if rpc.IsClientStream() {
		if header, _ := stream.Header(); header.Get(relayHeader) != nil { // otherwise RecvMsg has the reason
			go relayRequests(rpc, stream, cancel)
		}
	}
	for {
		response := rpc.NewResponse()
		if err = stream.RecvMsg(response); err != nil {
			break
		}
		if err := rpc.Stream.SendMsg(response); err != nil {
			return served, err
		}
	}
	switch refusal := stream.Trailer().Get(relayHeader); {
	case errors.Is(err, io.EOF):
		return served, nil
	case len(refusal) > 0:
		n.owners.set(rpc, "")
		return answer(refusal[0]), nil
	case retry.LostConnection(err) && ctx.Err() == nil:
		n.owners.set(rpc, "")
		return served, errLostPeer
	}
	return served, err
}

// open starts an RPC on another node, for the same caller, and sends its first message.
func (n *Node) open(ctx context.Context, rpc *server.RPC, address string, when condition) (grpc.ClientStream, error) {
	conn, err := n.peers.connect(ctx, address)
	if err != nil {
		return nil, err
	}
	header := server.HeaderForPeer(ctx)
	header.Set(relayHeader, string(when))
	header.Set(mustResumeHeader, metadata.ValueFromIncomingContext(ctx, mustResumeHeader)...)
	stream, err := conn.NewStream(metadata.NewOutgoingContext(ctx, header), &grpc.StreamDesc{ServerStreams: true, ClientStreams: rpc.IsClientStream()}, rpc.Method)
	if err == nil {
		_ = stream.SendMsg(rpc.Request) // RecvMsg reports the error
	}
	return stream, err
}

// relayRequests passes on the rest of a client's messages. If the client's stream breaks, it calls cancel,
// so that the guest can tell that from a client that has left.
func relayRequests(rpc *server.RPC, to grpc.ClientStream, cancel func()) {
	for {
		request := rpc.NewRequest()
		if err := rpc.Stream.RecvMsg(request); errors.Is(err, io.EOF) {
			_ = to.CloseSend()
			return
		} else if err != nil {
			cancel()
			return
		}
		if to.SendMsg(request) != nil { // RecvMsg reports the error
			return
		}
	}
}

// serveForPeer is the other end of relay. It never relays again.
func (n *Node) serveForPeer(ctx context.Context, rpc *server.RPC) error {
	when := conditionOf(ctx)
	if when == afterRefresh {
		if err := n.engine.Refresh(); err != nil {
			return err
		}
		if err := n.engine.WaitForLimits(ctx); err != nil {
			return err
		}
	}
	if rpc.Session == "" {
		return rpc.ServeHere(ctx)
	}
	got, err := n.serveIfAble(ctx, rpc, when)
	if got != served {
		rpc.Stream.SetTrailer(metadata.Pairs(relayHeader, string(got)))
		return errRefused
	}
	return err
}

// acceptFromPeer asks the relaying node, if there is one, for the rest of the client's messages.
func acceptFromPeer(rpc *server.RPC) error {
	if !rpc.FromPeer || !rpc.IsClientStream() {
		return nil
	}
	return rpc.Stream.SendHeader(metadata.Pairs(relayHeader, string(served)))
}
