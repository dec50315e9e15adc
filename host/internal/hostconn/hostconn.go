// Package hostconn is a client's connection to a host, whether that host is in this process, in a daemon or across the network.
package hostconn

import (
	"context"
	"fmt"
	"net"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/waxvm/waxvm/host/internal/hosterr"
	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/proto/rpc"
)

// A DialFunc opens a connection to a host's server.
type DialFunc = func(context.Context) (net.Conn, error)

// A Conn is a gRPC connection to a host. It redials whenever the connection is lost.
// Once it is closed, its RPCs fail with the kind Closed, where gRPC's own error would look like a lost connection.
type Conn struct {
	conn   *grpc.ClientConn
	dial   DialFunc
	open   context.Context // ends at Close
	cancel context.CancelFunc
	header []string // the keys and values of metadata that goes with every RPC
}

var _ grpc.ClientConnInterface = (*Conn)(nil)

var (
	errClosed   = errkind.Closed.Errorf("the host has been closed")
	errNoDaemon = fmt.Errorf("%w: no connection for %v; is `waxvm serve` running?", hosterr.ErrUnreachable, retry.Limit)
)

// New starts to connect, and does not wait.
func New(dial DialFunc, options ...grpc.DialOption) (*Conn, error) {
	conn, err := NewClient(dial, options...)
	if err != nil {
		return nil, err
	}
	conn.Connect()
	open, cancel := context.WithCancel(context.Background())
	return &Conn{conn: conn, dial: dial, open: open, cancel: cancel}, nil
}

// NewClient returns a plain gRPC client with the settings that suit a host's server.
func NewClient(dial DialFunc, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	settings := append(rpc.DialOptions(),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return dial(ctx) }),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.5, MaxDelay: 250 * time.Millisecond},
			MinConnectTimeout: retry.Limit,
		}),
		grpc.WithIdleTimeout(0),
		grpc.WithStaticStreamWindowSize(2*protocol.Window),
		grpc.WithStaticConnWindowSize(16*protocol.Window),
		grpc.WithWriteBufferSize(256<<10),
		grpc.WithReadBufferSize(256<<10),
		grpc.WithDefaultCallOptions(
			grpc.MaxCallSendMsgSize(protocol.MaxRequest),
			grpc.MaxCallRecvMsgSize(64<<20), // a page of sessions, with all their labels
		),
	)
	return grpc.NewClient("passthrough:///waxvm", append(settings, options...)...)
}

// With returns the same connection, with one more header on each RPC.
func (c *Conn) With(key, value string) *Conn {
	with := *c
	with.header = append(slices.Clip(c.header), key, value)
	return &with
}

// Closed returns a channel that is closed when the connection is.
func (c *Conn) Closed() <-chan struct{} { return c.open.Done() }

func (c *Conn) withHeader(ctx context.Context) context.Context {
	if len(c.header) == 0 {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, c.header...)
}

// Invoke makes a unary RPC. If the daemon is restarting, Invoke waits for it before sending anything.
func (c *Conn) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	err := c.waitUntilReady(ctx)
	if err == nil {
		err = c.conn.Invoke(c.withHeader(ctx), method, request, reply, options...)
	}
	if err != nil && c.open.Err() != nil {
		return errClosed
	}
	return err
}

func (c *Conn) waitUntilReady(ctx context.Context) error {
	state := c.conn.GetState()
	if state == connectivity.Ready {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, retry.Limit, errNoDaemon)
	defer cancel()
	for ; state != connectivity.Ready; state = c.conn.GetState() {
		if state == connectivity.Shutdown {
			return errClosed
		}
		c.conn.Connect()
		if !c.conn.WaitForStateChange(ctx, state) {
			return context.Cause(ctx)
		}
	}
	return nil
}

// NewStream opens a stream. It fails as a lost connection if the daemon is restarting.
func (c *Conn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	if c.open.Err() != nil {
		return nil, errClosed
	}
	return c.conn.NewStream(c.withHeader(ctx), desc, method, options...)
}

// Close ends all RPCs. Calling it again does nothing.
func (c *Conn) Close() {
	c.cancel()
	_ = c.conn.Close() // it fails only if it is closed already
}
