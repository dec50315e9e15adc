package host

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/host/internal/socket"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/proto/rpc"
)

// Connect returns the host that `waxvm serve`, or [Host.Serve], offers on a Unix socket.
// It works just as one from [Open] does, and carries on across a restart of the daemon that takes
// under a minute. Closing it leaves the daemon running.
func Connect(path string) (*Host, error) {
	// Dialing now tells a caller at once if there is no daemon.
	first, err := socket.Dial(context.Background(), path)
	if err != nil {
		return nil, fail("connect", "", fmt.Errorf("%w; is `waxvm serve` running?", err))
	}
	first.Close()
	conn, err := grpc.NewClient("passthrough:///waxvm", append(rpc.DialOptions(),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return socket.Dial(ctx, path) }),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.5, MaxDelay: 250 * time.Millisecond},
			MinConnectTimeout: retry.Limit,
		}),
		grpc.WithIdleTimeout(0),
		grpc.WithStaticStreamWindowSize(2*protocol.Window),
		grpc.WithStaticConnWindowSize(16*protocol.Window),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(64<<20)), // a page of sessions, with all their labels
	)...)
	if err != nil {
		return nil, fail("connect", "", err)
	}
	conn.Connect()
	return newHost(&daemon{conn: conn}), nil
}

// daemon is a connection that says so once it is closed, where gRPC's would seem merely lost.
type daemon struct {
	conn   *grpc.ClientConn
	closed atomic.Bool
}

var (
	errClosed   = errkind.Closed.Errorf("the host has been closed")
	errNoDaemon = fmt.Errorf("no connection for %v; is `waxvm serve` running?", retry.Limit)
)

func (d *daemon) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	if err := d.await(ctx); err != nil {
		return err
	}
	return d.conn.Invoke(ctx, method, request, reply, options...)
}

// await waits out a restart of the daemon before anything is sent, since not every request can be repeated.
func (d *daemon) await(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, retry.Limit, errNoDaemon)
	defer cancel()
	for state := d.conn.GetState(); !d.closed.Load(); state = d.conn.GetState() {
		if state == connectivity.Ready {
			return nil
		}
		if d.conn.Connect(); !d.conn.WaitForStateChange(ctx, state) {
			return context.Cause(ctx)
		}
	}
	return errClosed
}

func (d *daemon) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	if d.closed.Load() {
		return nil, errClosed
	}
	return d.conn.NewStream(ctx, desc, method, options...)
}

func (d *daemon) Close() error {
	if d.closed.Swap(true) {
		return nil
	}
	return d.conn.Close()
}
