//go:build linux

package fleet

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/keepalive"

	"github.com/waxvm/waxvm/host/internal/hostconn"
)

// connectTimeout is how long an RPC waits for a new connection to another node.
const connectTimeout = 2 * time.Second

var errNoAnswer = errors.New("the node does not answer")

// peers has one connection to each node that this one has lately used.
type peers struct {
	dial func(ctx context.Context, address string) (net.Conn, error)

	mu        sync.Mutex
	byAddress map[string]*grpc.ClientConn // nil once closed
}

func newPeers(dial func(context.Context, string) (net.Conn, error)) *peers {
	return &peers{dial: dial, byAddress: map[string]*grpc.ClientConn{}}
}

// connect returns a connection that the node has answered on.
func (p *peers) connect(ctx context.Context, address string) (*grpc.ClientConn, error) {
	conn, err := p.get(address)
	if err != nil || conn.GetState() == connectivity.Ready {
		return conn, err
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	for {
		conn.Connect()
		switch state := conn.GetState(); {
		case state == connectivity.Ready:
			return conn, nil
		case state == connectivity.TransientFailure, state == connectivity.Shutdown, !conn.WaitForStateChange(ctx, state):
			return nil, errNoAnswer // the connection keeps trying by itself
		}
	}
}

func (p *peers) get(address string) (_ *grpc.ClientConn, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byAddress == nil {
		return nil, net.ErrClosed
	}
	conn := p.byAddress[address]
	if conn == nil {
		conn, err = hostconn.NewClient(func(ctx context.Context) (net.Conn, error) { return p.dial(ctx, address) },
			grpc.WithIdleTimeout(time.Minute), grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 10 * time.Second}))
		if err == nil {
			p.byAddress[address] = conn
		}
	}
	return conn, err
}

func (p *peers) close(address string) {
	p.mu.Lock()
	conn := p.byAddress[address]
	delete(p.byAddress, address)
	p.mu.Unlock()
	if conn != nil {
		conn.Close()
	}
}

func (p *peers) closeAll() {
	p.mu.Lock()
	all := p.byAddress
	p.byAddress = nil
	p.mu.Unlock()
	for _, conn := range all {
		conn.Close()
	}
}
