// Package egress is the gateway through which guests reach the outside. It intercepts HTTPS, puts
// real secrets in place of a guest's tokens, keeps guests off private addresses, and writes the
// audit log. Give one to host.Config.Egress; each session's Spec says what it may reach.
package egress

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"sync"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/outbound"
	"github.com/waxvm/waxvm/host/internal/splice"
)

// Config is a gateway's settings. The zero Config works. Its functions are called concurrently, and
// must return when their context ends. The text of their errors reaches neither a guest nor a log.
type Config struct {
	// Secret returns the value of a session's secret, and is called for each request that uses the secret. If
	// Secret is nil, or its error is fs.ErrNotExist, the value is the one given to Session.SetSecret. A value from
	// Secret is sent to whichever hosts the session's spec lists for that secret.
	//
	// Here and in Wrap, a session outside the default project is named PROJECT/NAME.
	Secret func(ctx context.Context, session, name string) (string, error)

	// Wrap returns the RoundTripper for the HTTP requests of one of a session's connections. With it, a service
	// can count requests, or answer some itself. The requests still hold tokens: next puts the secrets in, and
	// removes them from its response. next refuses any scheme, host or port other than the connection's own. The
	// body of a 101 response must remain an io.ReadWriteCloser.
	Wrap func(session string, next http.RoundTripper) http.RoundTripper

	// Resolve returns a name's addresses, of which the gateway dials only public ones.
	// Nil means the host's resolver.
	Resolve func(ctx context.Context, name string) ([]netip.Addr, error)

	// LookupSRV and LookupTXT return a name's DNS records of that type, when a guest asks for those of an allowed
	// name. Nil means the host's resolver, unless Resolve is set, in which case no name has such records.
	LookupSRV func(ctx context.Context, name string) ([]*net.SRV, error)
	LookupTXT func(ctx context.Context, name string) ([]string, error)

	// Dial connects to a public address, to an address in Spec.ConnectTo, or to a proxy.
	// Nil means a net.Dialer.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)

	// Proxy returns the http or https proxy for a request, or nil for none. The request has only a scheme and a
	// host. If Proxy is nil, the gateway uses the values that HTTPS_PROXY, HTTP_PROXY and NO_PROXY had when New
	// was called.
	Proxy func(*http.Request) (*url.URL, error)

	// ProxyNames gives a proxy the names of servers, rather than addresses that the gateway has checked.
	// The proxy must then refuse private addresses itself. It is needed for a proxy that admits only names,
	// for a host without outside DNS, and for plain HTTP through a proxy that refuses CONNECT to port 80,
	// as Squid does. If it is false, WAXVM_PROXY_NAMES=1 turns it on.
	ProxyNames bool
}

const (
	maxStreams     = 100 // concurrent requests on one HTTP/2 connection
	maxHeaderBytes = 64 << 10

	handshakeTimeout = 30 * time.Second // for each of: a dial, a TLS handshake, a request's headers
	idleTimeout      = 10 * time.Minute // between requests
)

type gateway struct {
	config                         Config
	connections, sockets, requests sessionCounter

	mu     sync.Mutex
	issuer *issuer
}

// New returns a gateway for one host. It holds nothing that needs closing.
func New(config Config) host.Gateway { return outbound.Hide(newGateway(config)) }

func newGateway(config Config) *gateway {
	if config.Resolve == nil {
		config.lookUpWith(net.DefaultResolver)
		config.Resolve = func(ctx context.Context, name string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", name)
		}
	}
	if config.Dial == nil {
		config.Dial = new(net.Dialer).DialContext
	}
	if config.Proxy == nil {
		proxyFor := httpproxy.FromEnvironment().ProxyFunc()
		config.Proxy = func(r *http.Request) (*url.URL, error) { return proxyFor(r.URL) }
	}
	config.ProxyNames = config.ProxyNames || os.Getenv("WAXVM_PROXY_NAMES") == "1"
	return &gateway{config: config}
}

func (g *gateway) Authority(dir string) (_ []byte, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.issuer == nil {
		if g.issuer, err = openIssuer(dir); err != nil {
			return nil, err
		}
	}
	if g.issuer.dir != dir {
		return nil, fmt.Errorf("this gateway keeps its CA in %s; call egress.New once for each host", g.issuer.dir)
	}
	return g.issuer.CertificatePEM(), nil
}

func (g *gateway) Serve(allowed context.Context, conn *outbound.Conn) {
	ctx, cancel := context.WithCancel(allowed)
	defer cancel()
	l := &link{Conn: conn, gateway: g, ctx: ctx, end: cancel}
	defer context.AfterFunc(ctx, func() {
		if allowed.Err() != nil {
			splice.Reset(conn.Stream)
		}
		conn.Close()
	})()

	count := g.connections.add(conn.Session, 1)
	defer g.connections.add(conn.Session, -1)
	if count > conn.Limit {
		l.refused = refuse(http.StatusServiceUnavailable, "%s", outbound.TooManyConnections(conn.Limit))
		if conn.Protocol == outbound.ProtocolTCP {
			splice.Reset(conn.Stream)
			l.auditRefusal(l.refused)
			return
		}
		defer time.AfterFunc(handshakeTimeout, cancel).Stop()
	}
	if conn.Protocol == outbound.ProtocolTCP {
		l.passThrough()
	} else {
		l.serveHTTP()
	}
}

// A link is one connection from a guest, and everything that the gateway opens for it. Links never share a
// connection to a server, so no link can use another's trusted CAs or route.
type link struct {
	*outbound.Conn
	gateway *gateway
	ctx     context.Context // closes the link's sockets when it ends
	end     context.CancelFunc
	refused *refusal // if set, the answer to every request
}

// maxRequests limits a session's concurrent requests, and also its connections to servers. One HTTP/2 connection
// from a guest can need many of both.
func (l *link) maxRequests() int { return 2 * l.Limit }

func (l *link) scheme() string {
	switch l.Protocol {
	case outbound.ProtocolHTTPS:
		return "https"
	case outbound.ProtocolHTTP:
		return "http"
	}
	return "tcp"
}

// target returns the server's HOST:PORT.
func (l *link) target() string { return fmt.Sprintf("%s:%d", l.Host, l.Port) }

// A sessionCounter holds a count for each session.
type sessionCounter struct {
	mu     sync.Mutex
	counts map[string]int
}

// add changes a session's count, and returns the new count.
func (t *sessionCounter) add(session string, delta int) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	t.counts[session] += delta
	count := t.counts[session]
	if count == 0 {
		delete(t.counts, session)
	}
	return count
}
