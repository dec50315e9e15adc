package egress

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/waxvm/waxvm/host/internal/outbound"
)

func TestMain(m *testing.M) {
	for _, name := range []string{"HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "WAXVM_PROXY_NAMES"} {
		must(0, errors.Join(os.Unsetenv(name), os.Unsetenv(strings.ToLower(name))))
	}
	must(0, errors.Join(os.Setenv("SSL_CERT_FILE", os.DevNull), os.Setenv("SSL_CERT_DIR", "/nonexistent")))
	goleak.VerifyTestMain(m)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

const (
	api         = "api.example.test"
	testLimit   = 256 // a session's connections
	apiURL      = "https://" + api
	testTimeout = time.Minute // long enough that only a hang exceeds it
)

// A guest stands in for a session and the engine: it hands loopback connections to a gateway.
type guest struct {
	t       *testing.T
	ctx     context.Context
	session string
	gateway *gateway
	trust   *x509.CertPool
	policy  atomic.Pointer[outbound.Policy]
	audit   chan string
	served  sync.WaitGroup

	protocols map[string]string // for a HOST:PORT, a rule whose protocol it has in spite of its port
}

// newGuest returns a guest with a gateway of its own, which by default resolves nothing and dials only loopback.
func newGuest(t *testing.T, config Config) *guest {
	if config.Resolve == nil {
		config.Resolve = func(context.Context, string) ([]netip.Addr, error) { return nil, &net.DNSError{IsNotFound: true} }
	}
	if config.Dial == nil {
		config.Dial = dialLoopback
	}
	gateway, trust := newGateway(config), x509.NewCertPool()
	trust.AppendCertsFromPEM(must(gateway.Authority(t.TempDir())))
	return (&guest{t: t, gateway: gateway, trust: trust}).sibling("one")
}

// sibling returns another session of the same gateway.
func (g *guest) sibling(session string) *guest {
	ctx, cancel := context.WithTimeout(g.t.Context(), testTimeout)
	s := &guest{t: g.t, ctx: ctx, session: session, gateway: g.gateway, trust: g.trust, audit: make(chan string, 4096)}
	s.policy.Store(&outbound.Policy{})
	g.t.Cleanup(func() {
		cancel()
		s.served.Wait()
	})
	return s
}

func dialLoopback(ctx context.Context, network, address string) (net.Conn, error) {
	if to, err := netip.ParseAddrPort(address); err != nil || !to.Addr().IsLoopback() {
		return nil, fmt.Errorf("%s is not loopback", address)
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}

// update replaces the policy with a changed copy.
func (g *guest) update(change func(*outbound.Policy)) {
	policy := *g.policy.Load()
	change(&policy)
	g.policy.Store(&policy)
}

func (g *guest) connectTo(target, address string) {
	g.update(func(p *outbound.Policy) {
		routes := map[string]string{target: address}
		for old, to := range p.ConnectTo {
			if old != target {
				routes[old] = to
			}
		}
		p.ConnectTo = routes
	})
}

// dial connects to a name, as under the rule HOST:PORT.
func (g *guest) dial(target string) *net.TCPConn { return g.dialUntil(g.ctx, target) }

func (g *guest) dialUntil(ctx context.Context, target string) *net.TCPConn {
	rule := must(outbound.ParseRule(target))
	if like, ok := g.protocols[target]; ok {
		rule.Protocol = must(outbound.ParseRule(like)).Protocol
	}
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	near := must(net.Dial("tcp", listener.Addr().String())).(*net.TCPConn)
	far := must(listener.Accept()).(*net.TCPConn)
	g.served.Go(func() {
		defer far.Close()
		g.gateway.Serve(ctx, &outbound.Conn{
			Stream: far, Session: g.session, Host: rule.Pattern, Port: rule.Port, Protocol: rule.Protocol, Limit: testLimit,
			Policy: g.policy.Load, Audit: func(line string) { g.audit <- line },
		})
	})
	context.AfterFunc(g.ctx, func() { near.Close() })
	return near
}

// dialTLS connects to api, for HTTP/1.1 written by hand.
func (g *guest) dialTLS() *tls.Conn {
	return tls.Client(g.dial(api), &tls.Config{ServerName: api, RootCAs: g.trust})
}

// client returns a client that adds nothing to a request, and speaks one major version of HTTP.
func (g *guest) client(version int) *http.Transport {
	transport := &http.Transport{
		DialContext:           func(_ context.Context, _, target string) (net.Conn, error) { return g.dial(target), nil },
		TLSClientConfig:       &tls.Config{RootCAs: g.trust},
		Protocols:             new(http.Protocols),
		DisableCompression:    true,
		ExpectContinueTimeout: testTimeout,
	}
	transport.Protocols.SetHTTP1(version == 1)
	transport.Protocols.SetHTTP2(version == 2)
	transport.Protocols.SetUnencryptedHTTP2(version == 2)
	return transport
}

// request makes a request with headers given as name, value, name, value.
func (g *guest) request(method, url string, body io.Reader, headers ...string) *http.Request {
	r := must(http.NewRequestWithContext(g.ctx, method, url, body))
	r.Header["User-Agent"] = nil
	for i := 0; i < len(headers); i += 2 {
		r.Header.Add(headers[i], headers[i+1])
	}
	return r
}

// An answer is a whole response.
type answer struct {
	status          int
	header, trailer http.Header
	body            string
}

func (g *guest) do(client http.RoundTripper, r *http.Request) answer {
	g.t.Helper()
	response, err := client.RoundTrip(r)
	if err != nil {
		g.t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		g.t.Fatal(err)
	}
	return answer{response.StatusCode, response.Header, response.Trailer, string(body)}
}

func (g *guest) get(url string, headers ...string) answer {
	g.t.Helper()
	return g.do(g.client(2), g.request(http.MethodGet, url, nil, headers...))
}

func (a answer) expect(t *testing.T, status int, part string) {
	t.Helper()
	if a.status != status || !strings.Contains(a.body, part) {
		t.Errorf("got %d %.300q, want %d with %q", a.status, a.body, status, part)
	}
}

// expectAudit waits for the next audit line, which must hold all the parts.
func (g *guest) expectAudit(parts ...string) (line string) {
	g.t.Helper()
	select {
	case line = <-g.audit:
	case <-g.ctx.Done():
		g.t.Fatalf("no audit line with %q", parts)
	}
	for _, part := range parts {
		if !strings.Contains(line, part) {
			g.t.Errorf("the audit line %q lacks %q", line, part)
		}
	}
	return line
}

// internet is the CA of the tests' servers.
var internet = sync.OnceValue(func() *issuer {
	dir := must(os.MkdirTemp("", "waxvm-test-"))
	defer os.RemoveAll(dir)
	return must(openIssuer(dir))
})

// startServer starts an HTTPS server that has a certificate for name, and returns its address.
func startServer(t *testing.T, name string, version int, handler http.HandlerFunc) string {
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2, server.Config.ErrorLog = version == 2, discardLog
	server.Config.DisableGeneralOptionsHandler = true
	server.TLS = &tls.Config{Certificates: []tls.Certificate{*must(internet().leaf(name))}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// serve makes a handler the guest's HTTPS server for a name.
func (g *guest) serve(name string, version int, handler http.HandlerFunc) {
	g.connectTo(name+":443", startServer(g.t, name, version, handler))
	g.trustInternet()
}

func (g *guest) trustInternet() {
	g.update(func(p *outbound.Policy) { p.UpstreamCA = internet().CertificatePEM() })
}

// listen runs serve on each connection to the address that it returns.
func listen(t *testing.T, serve func(net.Conn)) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	context.AfterFunc(t.Context(), func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return listener.Addr().String()
}

// serveRaw makes a function the guest's server for api, below HTTP.
func (g *guest) serveRaw(serve func(*tls.Conn)) {
	config := &tls.Config{Certificates: []tls.Certificate{*must(internet().leaf(api))}}
	g.connectTo(api+":443", listen(g.t, func(conn net.Conn) { serve(tls.Server(conn, config)) }))
	g.trustInternet()
}

// eachVersion runs a test for each version of HTTP on the guest's side, and each that a server may have.
func eachVersion(t *testing.T, test func(t *testing.T, g *guest, client *http.Transport, server int)) {
	for _, v := range [][2]int{{1, 1}, {1, 2}, {2, 1}, {2, 2}} {
		t.Run(fmt.Sprintf("client%d-server%d", v[0], v[1]), func(t *testing.T) {
			g := newGuest(t, Config{})
			test(t, g, g.client(v[0]), v[1])
		})
	}
}

func hello(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }

// unreached is the handler of a server that must get no request.
func unreached(t *testing.T) http.HandlerFunc {
	return func(_ http.ResponseWriter, r *http.Request) { t.Errorf("the server got %s %s", r.Method, r.URL) }
}

func token(digit string) string {
	return outbound.TokenPrefix + strings.Repeat(digit, outbound.TokenDigits)
}

// addSecret gives the session a secret for one host. An empty value is none.
func (g *guest) addSecret(name, host, token, value string) {
	stored := func() (string, []string, error) {
		if value == "" {
			return "", nil, fs.ErrNotExist
		}
		return value, []string{host}, nil
	}
	g.update(func(p *outbound.Policy) {
		p.Secrets = append([]outbound.Secret{{Name: name, Hosts: []string{host}, Tokens: []string{token}, Stored: stored}}, p.Secrets...)
	})
}
