package host

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Serve offers the host to [Connect] until ctx ends, and then closes the listener and returns nil.
// Whoever can connect is the operator, so listen on a Unix socket that only the operator can reach.
// It answers gRPC's health checks too, and is not serving once it drains.
// End it before closing the host, so that its clients wait for the next one instead of failing.
func (h *Host) Serve(ctx context.Context, listener net.Listener) error {
	server := grpc.NewServer(append(rpc.ServerOptions(),
		grpc.UnknownServiceHandler(func(_ any, client grpc.ServerStream) error { return forClient(h.relay(client)) }),
		grpc.StaticStreamWindowSize(2*protocol.Window),
		grpc.StaticConnWindowSize(16*protocol.Window),
		grpc.WaitForHandlers(true),
	)...)
	grpc_health_v1.RegisterHealthServer(server, health{host: h})
	defer server.Stop()
	defer context.AfterFunc(ctx, server.Stop)()
	if err := server.Serve(listener); ctx.Err() == nil {
		return fail("serve", "", err)
	}
	return nil
}

// forClient makes a host that drains seem gone already, so that its clients wait for the next.
func forClient(err error) error {
	if errkind.Draining.Matches(err) {
		return status.Error(codes.Unavailable, "the daemon is draining")
	}
	return err
}

// relay passes an RPC to the host's connection without reading it: a message decoded as Empty
// keeps all its fields as unknown ones.
func (h *Host) relay(client grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(client)
	header, _ := metadata.FromIncomingContext(client.Context())
	ctx, cancel := context.WithCancel(metadata.NewOutgoingContext(client.Context(), metadata.MD{
		protocol.SessionHeader:      header.Get(protocol.SessionHeader),
		protocol.BootHeader:         header.Get(protocol.BootHeader),
		protocol.NoResumeHeader:     header.Get(protocol.NoResumeHeader),
		protocol.ContinuationHeader: header.Get(protocol.ContinuationHeader),
	}))
	defer cancel()

	if strings.HasPrefix(method, "/"+pb.SessionService_ServiceDesc.ServiceName+"/") {
		var request, reply emptypb.Empty
		if err := client.RecvMsg(&request); err != nil {
			return err
		}
		if err := h.conn.Invoke(ctx, method, &request, &reply); err != nil {
			return err
		}
		return client.SendMsg(&reply)
	}

	guest, err := h.conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		return err
	}
	go func() {
		if err := relayMessages(guest.SendMsg, client.RecvMsg); err == nil {
			_ = guest.CloseSend()
		} else if !errors.Is(err, io.EOF) { // after which the guest's side has a status to relay
			cancel()
		}
	}()
	if err = relayMessages(client.SendMsg, guest.RecvMsg); retry.LostConnection(err) {
		return status.Error(codes.Unavailable, "the daemon lost its connection to the guest")
	}
	return err
}

// relayMessages returns nil at the end of the messages.
func relayMessages(send, receive func(message any) error) error {
	for {
		var message emptypb.Empty
		if err := receive(&message); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := send(&message); err != nil {
			return err
		}
	}
}
