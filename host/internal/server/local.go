//go:build linux

package server

import (
	"context"
	"net"
	"sync"

	"github.com/waxvm/waxvm/host/internal/engine"
	"github.com/waxvm/waxvm/host/internal/memnet"
)

// Local is an engine that is served to clients in this process, over connections in memory.
type Local struct {
	engine   *engine.Engine
	router   Router
	listener *memnet.Listener
	serving  sync.WaitGroup
}

// NewLocal starts to serve an engine, and takes over the duty to close it. The router is nil outside a fleet.
func NewLocal(e *engine.Engine, router Router) *Local {
	l := &Local{engine: e, router: router, listener: memnet.Listen()}
	l.serving.Go(func() { _ = l.serve(context.Background(), l.listener, inProcess) }) // this listener never fails
	return l
}

// Dial returns a new connection to the engine's server.
func (l *Local) Dial(ctx context.Context) (net.Conn, error) { return l.listener.Dial(ctx) }

// Serve also serves the engine to the operator's other processes, until ctx ends or the engine closes. It then closes the listener and returns nil.
func (l *Local) Serve(ctx context.Context, listener net.Listener) error {
	return l.serve(ctx, listener, socket)
}

// ServeNetwork is Serve for clients that must show a key.
func (l *Local) ServeNetwork(ctx context.Context, listener net.Listener) error {
	return l.serve(ctx, listener, network)
}

// ServePeers is Serve for the other nodes of a fleet. The listener must admit nobody else.
func (l *Local) ServePeers(ctx context.Context, listener net.Listener) error {
	return l.serve(ctx, listener, peers)
}

// Close closes the engine, which stops all its servers.
func (l *Local) Close() error {
	defer l.serving.Wait()
	return l.engine.Close()
}
