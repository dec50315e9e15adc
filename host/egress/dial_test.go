package egress

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/waxvm/waxvm/host/internal/splice"
)

// Public addresses. No test connects to one: a fakeNetwork leads them to loopback.
const (
	public4 = "11.22.33.44"
	public6 = "2a00:1:2::3"
)

// A fakeNetwork is a resolver and a dialer that send no packet beyond loopback.
type fakeNetwork struct {
	mu     sync.Mutex
	answer string            // the addresses of every name
	routes map[string]string // where on loopback an address leads; "" never answers
	dialed []string
}

func (n *fakeNetwork) config() Config { return Config{Resolve: n.resolve, Dial: n.dial} }

func (n *fakeNetwork) setAnswer(addresses string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.answer = addresses
}

func (n *fakeNetwork) resolve(context.Context, string) (addresses []netip.Addr, _ error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for text := range strings.FieldsSeq(n.answer) {
		addresses = append(addresses, netip.MustParseAddr(text))
	}
	return addresses, nil
}

func (n *fakeNetwork) dial(ctx context.Context, network, address string) (net.Conn, error) {
	n.mu.Lock()
	n.dialed = append(n.dialed, address)
	n.mu.Unlock()
	switch to, ok := n.routes[address]; {
	case !ok:
		return nil, syscall.ECONNREFUSED
	case to == "":
		<-ctx.Done()
		return nil, ctx.Err()
	default:
		return dialLoopback(ctx, network, to)
	}
}

func (n *fakeNetwork) expectDialed(t *testing.T, want ...string) {
	t.Helper()
	n.mu.Lock()
	defer n.mu.Unlock()
	if !slices.Equal(n.dialed, want) {
		t.Errorf("dialed %q, want %q", n.dialed, want)
	}
	n.dialed = nil
}

func TestPrivateAddressesAreRefused(t *testing.T) {
	network := new(fakeNetwork)
	g := newGuest(t, network.config())
	for address := range strings.FieldsSeq(`
		0.0.0.0 0.1.2.3 127.0.0.1 127.255.0.9 10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 169.254.1.1
		100.64.0.1 100.127.255.255 192.0.0.8 192.0.2.2 198.19.0.1 224.0.0.1 240.0.0.1 255.255.255.255
		:: ::1 fe80::1 fe80::1%eth0 fec0::1 fc00::1 fd12::1 ff02::1 2001:db8::1 2a00::1%eth0
		::ffff:127.0.0.1 ::ffff:10.0.0.1 ::10.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1
		2002:7f00:1::1 2002:c0a8:101::1 2001:0:b16:212c::f5ff:fffe`) {
		network.setAnswer(address)
		g.do(g.client(1), g.request("GET", apiURL, nil)).expect(t, 403, "resolves to a private address")
		g.expectAudit("403", "--connect-to "+api+":443=")
		g.do(g.client(1), g.request("GET", "http://"+api, nil)).expect(t, 403, "resolves to a private address")
		g.expectAudit("403")
		expectReset(t, g.dial(api+":22"), "")
		g.expectAudit("tcp://" + api + ":22 refused: " + api + " resolves to a private address")
		network.expectDialed(t)
	}
}

func TestEachDialIsChecked(t *testing.T) {
	network := &fakeNetwork{answer: "10.0.0.1 ::ffff:" + public4, routes: map[string]string{
		public4 + ":443": startServer(t, api, 1, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Connection", "close") }),
	}}
	g := newGuest(t, network.config())
	g.trustInternet()
	client := g.client(2)
	g.do(client, g.request("GET", apiURL, nil)).expect(t, 200, "")
	network.setAnswer("10.0.0.1")
	g.do(client, g.request("GET", apiURL, nil)).expect(t, 403, "private")
	network.expectDialed(t, public4+":443")
}

func TestLaterAddressesAreTried(t *testing.T) {
	silent := "[" + public6 + "]:443"
	network := &fakeNetwork{answer: public6 + " 11.0.0.1 " + public4, routes: map[string]string{silent: "", public4 + ":443": startServer(t, api, 2, hello)}}
	g := newGuest(t, network.config())
	g.trustInternet()
	g.get(apiURL).expect(t, 200, "hello")
	network.setAnswer("11.0.0.1 11.0.0.2")
	g.get(apiURL).expect(t, 502, "can't connect to "+api+":443: connection refused")
	newGuest(t, Config{}).get(apiURL).expect(t, 502, "the host can't resolve "+api+": no such host")
}

// startProxy starts a CONNECT proxy on a fakeNetwork. It sends greeting in one write with its answer.
func startProxy(t *testing.T, network *fakeNetwork, greeting string) string {
	return listen(t, func(conn net.Conn) {
		r := must(http.ReadRequest(bufio.NewReader(conn)))
		if r.Method != http.MethodConnect || r.Header.Get("Proxy-Authorization") != basic("u:s3cret") {
			fmt.Fprint(conn, "HTTP/1.1 407 Who?\r\n\r\n")
			return
		}
		server := must(network.dial(t.Context(), "tcp", r.RequestURI))
		fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n"+greeting)
		splice.Join(conn, server, new(atomic.Int64), new(atomic.Int64))
	})
}

func TestProxyFromEnvironment(t *testing.T) {
	server := startServer(t, api, 2, hello)
	network := &fakeNetwork{answer: public4, routes: map[string]string{public4 + ":443": server, server: server}}
	network.routes["10.0.0.8:3128"] = startProxy(t, network, "")
	start := func() *guest {
		g := newGuest(t, network.config())
		g.trustInternet()
		return g
	}
	t.Setenv("HTTPS_PROXY", "http://u:s3cret@10.0.0.8:3128")
	g := start()
	g.get(apiURL).expect(t, 200, "hello")
	network.expectDialed(t, "10.0.0.8:3128", public4+":443")

	network.setAnswer("10.0.0.1")
	g.get(apiURL).expect(t, 403, "private")
	g.connectTo(api+":443", server)
	g.get(apiURL).expect(t, 200, "hello")
	network.expectDialed(t, server)

	network.setAnswer(public4)
	t.Setenv("HTTPS_PROXY", "http://u:wrong@10.0.0.8:3128")
	start().get(apiURL).expect(t, 502, "the host's proxy answered CONNECT "+public4+":443 with status 407")
	t.Setenv("HTTPS_PROXY", "socks5://10.0.0.8:1080")
	start().get(apiURL).expect(t, 502, "not an http or https URL")
	t.Setenv("NO_PROXY", ".example.test")
	start().get(apiURL).expect(t, 200, "hello")
	network.expectDialed(t, "10.0.0.8:3128", public4+":443")
}

func TestTunnelKeepsEarlyBytesAndHalfClose(t *testing.T) {
	network := &fakeNetwork{answer: public4, routes: map[string]string{public4 + ":22": listen(t, countBytes)}}
	network.routes["proxy.test:80"] = startProxy(t, network, "early ")
	config := network.config()
	config.Proxy = http.ProxyURL(must(url.Parse("http://u:s3cret@proxy.test")))
	conn := newGuest(t, config).dial(api + ":22")
	fmt.Fprint(conn, "abc")
	conn.CloseWrite()
	expectRest(t, conn, "early 3")
}

func countBytes(conn net.Conn) {
	n, _ := io.Copy(io.Discard, conn)
	fmt.Fprint(conn, n)
}

func TestPassThrough(t *testing.T) {
	g := newGuest(t, Config{})
	g.connectTo("db.test:443", listen(t, countBytes))
	conn := g.dial("tcp://db.test:443")
	must(conn.Write(make([]byte, 1<<20)))
	conn.CloseWrite()
	expectRest(t, conn, "1048576")
	g.expectAudit("tcp://db.test:443 sent=1048576 received=7")

	g.connectTo("db.test:25", listen(t, func(conn net.Conn) {
		fmt.Fprint(conn, "first")
		must(0, splice.CloseWrite(conn))
		expectRest(t, conn, "last")
	}))
	conn = g.dial("db.test:25")
	expectRest(t, conn, "first")
	fmt.Fprint(conn, "last")
	conn.Close()
	g.expectAudit("sent=4 received=5")
}

type countedConn struct {
	net.Conn
	closed func()
}

func (c countedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}

func TestEndOfContextEndsAll(t *testing.T) {
	var open sync.WaitGroup
	var dials atomic.Int32
	g := newGuest(t, Config{Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		open.Add(1)
		dials.Add(1)
		return countedConn{must(dialLoopback(ctx, network, address)), sync.OnceFunc(open.Done)}, nil
	}})
	g.serve(api, 2, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/stream" {
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		}
	})
	ctx, revoke := context.WithCancel(g.ctx)
	defer revoke()
	for _, version := range []int{1, 2} {
		for _, path := range []string{"/idle", "/stream"} {
			client := g.client(version)
			client.DialContext = func(context.Context, string, string) (net.Conn, error) { return g.dialUntil(ctx, api), nil }
			response, err := client.RoundTrip(g.request("GET", apiURL+path, nil))
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
		}
	}
	silent := g.dialUntil(ctx, api)
	revoke()
	if _, err := silent.Read(make([]byte, 1)); !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("a connection outlived its context: %v", err)
	}
	g.served.Wait()
	open.Wait()
	if dials.Load() != 4 {
		t.Errorf("%d dials, want 4", dials.Load())
	}
}
