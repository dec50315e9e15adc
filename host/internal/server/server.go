//go:build linux

// Package server is a host's gRPC API. The same server answers a host.Open in this process and a host.Connect from another.
//
// Every RPC passes one interceptor (interceptor.go). It refuses any method that has no rule (rules.go), notes the name of
// the session that the request is about, and converts the handler's error to a status. A handler opens that session
// with sessionOf, unless it is creating it. The handlers only translate:
// sessions.go, move.go and images.go call the engine, and guest.go forwards to a session's guest.
package server

import (
	"context"
	"errors"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/waxvm/waxvm/host/internal/engine"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A clientKind says who is at the other end of a listener. That decides what they hear of a host that is going away.
type clientKind int

const (
	// inProcess clients end with this host. They get the errors Draining and Closed. A request that is
	// in progress at Close only loses its connection, and the client's own side reports that as Closed.
	inProcess clientKind = iota
	// remote clients outlive this host. To them it seems gone already, so they wait for the next host.
	remote
)

// serve serves an engine's API until ctx ends or the engine closes. It then closes the listener and returns nil.
// Requests in progress are canceled, and closing the engine waits for them.
func serve(ctx context.Context, e *engine.Engine, listener net.Listener, clients clientKind) error {
	i := interceptor{engine: e, clients: clients}
	server := grpc.NewServer(
		grpc.UnaryInterceptor(i.unary),
		grpc.StreamInterceptor(i.stream),
		// With a handler for unknown methods, the interceptor sees those too. It refuses them.
		grpc.UnknownServiceHandler(func(any, grpc.ServerStream) error { return errors.ErrUnsupported }),
		grpc.ConnectionTimeout(10*time.Second), // Stop waits for a client that has connected and said nothing
		grpc.StaticStreamWindowSize(2*protocol.Window),
		grpc.StaticConnWindowSize(16*protocol.Window),
		grpc.WriteBufferSize(256<<10),
	)
	pb.RegisterSessionServiceServer(server, sessionService{engine: e})
	pb.RegisterMoveServiceServer(server, moveService{engine: e})
	pb.RegisterImageServiceServer(server, imageService{engine: e})
	pb.RegisterCallServiceServer(server, callService{})
	pb.RegisterFileServiceServer(server, fileService{})
	pb.RegisterPortServiceServer(server, portService{})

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
