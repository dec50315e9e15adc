package hostconn

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/keepalive"

	"github.com/waxvm/waxvm/host/internal/hosterr"
	"github.com/waxvm/waxvm/host/internal/hosturl"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
)

// dialTimeout covers a connection and its TLS handshake.
const dialTimeout = 10 * time.Second

// A Remote is a host across the network.
type Remote struct {
	URL  hosturl.URL
	Key  string
	CA   []byte // PEM certificates that replace the system's, if any
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// NewRemote makes the first connection to a remote host, so that a wrong address or certificate shows at once.
// The Conn sends the key with each RPC.
func NewRemote(ctx context.Context, remote Remote) (*Conn, error) {
	config := &tls.Config{ServerName: remote.URL.Name, NextProtos: []string{"h2"}, MinVersion: tls.VersionTLS12}
	if len(remote.CA) > 0 {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(remote.CA) {
			return nil, errkind.Invalid.Errorf("the CA holds no PEM certificate; use a copy of the host's tls/ca.pem")
		}
	}
	first, err := remote.dial(ctx, config)
	if err != nil {
		return nil, err
	}
	var firstIsTaken atomic.Bool
	conn, err := New(func(ctx context.Context) (net.Conn, error) {
		if !firstIsTaken.Swap(true) {
			return first, nil
		}
		return remote.dial(ctx, config)
	},
		grpc.WithAuthority(remote.URL.Address()),
		// A link can break without a word, as when a laptop changes networks. Pings notice that.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 10 * time.Second}),
	)
	if err != nil {
		first.Close()
		return nil, err
	}
	context.AfterFunc(conn.open, func() { first.Close() }) // in case gRPC never takes it
	if !conn.connects(ctx) {
		conn.Close()
		return nil, fmt.Errorf("%w: what listens at %s does not speak gRPC; check the URL's scheme and port", hosterr.ErrUnreachable, remote.URL)
	}
	return conn.With(protocol.KeyHeader, protocol.KeyScheme+remote.Key), nil
}

// connects reports whether the first attempt to connect succeeds.
func (c *Conn) connects(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	state := c.conn.GetState()
	for (state == connectivity.Idle || state == connectivity.Connecting) && c.conn.WaitForStateChange(ctx, state) {
		state = c.conn.GetState()
	}
	return state == connectivity.Ready
}

func (r Remote) dial(ctx context.Context, config *tls.Config) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := r.Dial(ctx, "tcp", r.URL.Address())
	if err != nil {
		return nil, fmt.Errorf("%w: %w; check the URL, and that `waxvm serve --listen` runs there", hosterr.ErrUnreachable, err)
	}
	if !r.URL.Secure {
		return conn, nil
	}
	secured := tls.Client(conn, config)
	if err = secured.HandshakeContext(ctx); err == nil {
		return secured, nil
	}
	conn.Close()
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return nil, fmt.Errorf("%s has a certificate that can't be trusted: %w; check the URL's name, and put the path of the host's CA in WAXVM_CA", r.URL, err)
	}
	return nil, fmt.Errorf("%w: no TLS handshake with %s: %w; check the URL's scheme and port", hosterr.ErrUnreachable, r.URL, err)
}
