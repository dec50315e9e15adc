//go:build linux

// Package server is a host's gRPC API. The same server answers a host.Open in this process and a host.Connect from another.
//
// Every RPC passes the gate (gate.go). That identifies the caller (authorize.go), and refuses any method whose rule
// (rules.go) doesn't admit that caller, or that has no rule. An interceptor then notes the name of the session that
// the request is about, logs a change (audit.go), and converts the handler's error to a status.
// A handler opens that session with sessionOf (request.go), unless it is creating it. The handlers only translate:
// guest.go and run.go forward to a session's guest, and the others call the caller's project.
//
// In a fleet, a router comes between the interceptor and the handler, and may have another node serve the RPC (route.go).
package server

import (
	"context"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A clientKind says who is at the other end of a listener.
type clientKind int

const (
	// network clients must show a key. They outlive this host, as socket clients do.
	network clientKind = iota
	// socket clients are the operator, and outlive this host. To them a host that is going away seems gone already,
	// so they wait for the next host.
	socket
	// inProcess clients are the operator, and end with this host. They get the errors Draining and Closed. A request that is
	// in progress at Close only loses its connection, and the client's own side reports that as Closed.
	inProcess
	// peers are the other nodes of a fleet. They are like socket clients, and relay their own clients' requests.
	peers
)

// serve serves an engine's API until ctx ends or the engine closes. It then closes the listener and returns nil.
// Requests in progress are canceled, and closing the engine waits for them.
func (l *Local) serve(ctx context.Context, listener net.Listener, clients clientKind) error {
	e := l.engine
	g := gate{engine: e, router: l.router, clients: clients, log: newAuditLog(e.Logger()), anonymous: new(anonymousRequests)}
	options := []grpc.ServerOption{
		grpc.InTapHandle(g.admit),
		grpc.StreamInterceptor(g.interceptStream),
		grpc.ConnectionTimeout(10 * time.Second), // Stop waits for a client that has connected and said nothing
		grpc.MaxRecvMsgSize(protocol.MaxRequest),
		grpc.ForceServerCodecV2(countingCodec{rpc.ServerCodec}),
		grpc.StaticStreamWindowSize(2 * protocol.Window),
		grpc.StaticConnWindowSize(16 * protocol.Window),
		grpc.WriteBufferSize(256 << 10),
	}
	if clients == network || clients == peers {
		options = append(options,
			grpc.MaxHeaderListSize(16<<10),
			// A link can break without a word. Pings notice that, and free what the connection's RPCs hold.
			grpc.KeepaliveParams(keepalive.ServerParameters{Time: 15 * time.Second, Timeout: 15 * time.Second, MaxConnectionIdle: 2 * time.Minute}),
			grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		)
	}
	server := streamRegistrar{grpc.NewServer(options...)}
	pb.RegisterSessionServiceServer(server, sessionService{engine: e})
	pb.RegisterMoveServiceServer(server, moveService{})
	pb.RegisterImageServiceServer(server, imageService{})
	pb.RegisterProjectServiceServer(server, projectService{engine: e})
	pb.RegisterPreviewServiceServer(server, previewService{engine: e})
	pb.RegisterCallServiceServer(server, callService{})
	pb.RegisterFileServiceServer(server, fileService{})
	pb.RegisterCheckpointServiceServer(server, checkpointService{})
	pb.RegisterPortServiceServer(server, portService{})
	reflection.Register(server)

	checks := health.NewServer()
	grpc_health_v1.RegisterHealthServer(server, checks)
	defer context.AfterFunc(e.Draining(), checks.Shutdown)()

	defer server.Stop()
	defer context.AfterFunc(ctx, server.Stop)()
	defer context.AfterFunc(e.Context(), server.Stop)()
	if err := server.Serve(listener); ctx.Err() == nil && e.Context().Err() == nil {
		return err
	}
	return nil
}
