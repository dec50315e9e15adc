package egress

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/waxvm/waxvm/host/internal/outbound"
	"github.com/waxvm/waxvm/host/internal/publicaddr"
	"github.com/waxvm/waxvm/host/internal/splice"
)

const (
	maxAddresses  = 16                     // how many of a name's addresses are tried
	fallbackDelay = 300 * time.Millisecond // how long to wait for one address before also trying the next
)

// dial connects to the link's server, or to connectTo if that is set.
func (l *link) dial(connectTo string) (net.Conn, error) {
	return l.openSocket(func(ctx context.Context) (net.Conn, error) { return l.connect(ctx, connectTo) })
}

// openSocket calls connect within the session's limits. Every connection that the gateway makes goes through it.
func (l *link) openSocket(connect func(context.Context) (net.Conn, error)) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(l.ctx, handshakeTimeout)
	defer cancel()
	release := sync.OnceFunc(func() { l.gateway.sockets.add(l.Session, -1) })
	if l.gateway.sockets.add(l.Session, 1) > l.maxRequests() {
		release()
		return nil, refuse(http.StatusServiceUnavailable, "the session has %d connections to servers, which is the limit", l.maxRequests())
	}
	conn, err := connect(ctx)
	if err != nil {
		release()
		return nil, explain("can't connect to "+l.target(), err)
	}
	closeConn := func() error {
		release()
		return conn.Close()
	}
	stop := context.AfterFunc(l.ctx, func() {
		if l.Protocol == outbound.ProtocolTCP { // only a reset can tell the server that the guest had not finished
			splice.Reset(conn)
		}
		_ = closeConn()
	})
	return &socket{conn, func() error {
		stop()
		return closeConn()
	}}, nil
}

func (l *link) connect(ctx context.Context, connectTo string) (net.Conn, error) {
	target := cmp.Or(connectTo, l.target())
	proxy, err := l.proxyFor(ctx, target)
	if err != nil {
		return nil, err
	}
	dial := func(ctx context.Context, address string) (net.Conn, error) {
		if proxy != nil {
			return l.dialTunnel(ctx, proxy, address)
		}
		return l.gateway.config.Dial(ctx, "tcp", address)
	}
	if connectTo != "" || proxy != nil && l.gateway.config.ProxyNames {
		return dial(ctx, target)
	}
	addresses, err := l.resolve(ctx)
	var conn net.Conn
	if err == nil {
		conn, err = dialFirst(ctx, dial, addresses)
	}
	if why, ok := errors.AsType[*refusal](err); ok && proxy != nil && why.needsNames {
		return nil, refuse(why.status, "%s; WAXVM_PROXY_NAMES=1 on the host sends the proxy names instead of addresses", why.reason)
	}
	return conn, err
}

// resolve returns the server's public addresses, each as ADDR:PORT.
func (l *link) resolve(ctx context.Context) (addresses []string, _ error) {
	all, err := l.gateway.config.Resolve(ctx, l.Host)
	if err != nil || len(all) == 0 {
		why := explain("the host can't resolve "+l.Host, err)
		why.needsNames = true
		return nil, why
	}
	for _, addr := range all {
		if publicaddr.Is(addr) && len(addresses) < maxAddresses {
			addresses = append(addresses, netip.AddrPortFrom(addr.Unmap(), l.Port).String())
		}
	}
	if len(addresses) == 0 {
		return nil, refuse(http.StatusForbidden, "%s resolves to a private address; --connect-to %s=ADDR:PORT allows one", l.Host, l.target())
	}
	return addresses, nil
}

type dialFunc func(ctx context.Context, address string) (net.Conn, error)

// dialFirst returns the first connection that succeeds, or else the first error. It starts the attempts
// fallbackDelay apart, so an address that never answers delays the next only briefly. That happens on a host whose
// IPv6 is broken.
func dialFirst(ctx context.Context, dial dialFunc, addresses []string) (winner net.Conn, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		attempts sync.WaitGroup
		mu       sync.Mutex
	)
	for _, address := range addresses {
		failed := make(chan struct{})
		attempts.Go(func() {
			conn, dialErr := dial(ctx, address)
			mu.Lock()
			defer mu.Unlock()
			switch {
			case dialErr != nil:
				err = cmp.Or(err, dialErr)
				close(failed)
			case winner == nil:
				winner = conn
				cancel()
			default:
				conn.Close()
			}
		})
		select {
		case <-failed:
		case <-time.After(fallbackDelay):
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			break
		}
	}
	attempts.Wait()
	if winner != nil {
		return winner, nil
	}
	return nil, err
}

// A socket is a connection to a server. It counts against its session's limit, and is closed when its link ends.
type socket struct {
	net.Conn
	close func() error
}

func (s *socket) Close() error      { return s.close() }
func (s *socket) CloseWrite() error { return splice.CloseWrite(s.Conn) }
func (s *socket) NetConn() net.Conn { return s.Conn }
