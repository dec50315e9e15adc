package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host/internal/outbound"
)

func TestAuthorityMustBeTheName(t *testing.T) {
	eachVersion(t, func(t *testing.T, g *guest, client *http.Transport, server int) {
		g.serve(api, server, unreached(t))
		g.serve("other.test", server, unreached(t))
		for _, authority := range []string{"other.test", api + ":444", api + ".other.test", "127.0.0.1", api + ".."} {
			r := g.request("GET", apiURL, nil)
			r.Host = authority
			g.do(client, r).expect(t, 421, "the connection was made to "+api)
			g.expectAudit("421", authority)
		}
	})
}

func TestServerNameMustBeTheName(t *testing.T) {
	g := newGuest(t, Config{})
	g.serve(api, 2, unreached(t))
	for _, name := range []string{"other.test", "192.0.2.1"} { // for an address, a client sends no name
		client := g.client(1)
		client.TLSClientConfig.ServerName = name
		if response, err := client.RoundTrip(g.request("GET", apiURL, nil)); err == nil {
			response.Body.Close()
			t.Errorf("the gateway posed as %s", name)
		}
		g.expectAudit("refused: the TLS server name")
		client.TLSClientConfig.InsecureSkipVerify = true
		g.do(client, g.request("GET", apiURL, nil)).expect(t, 421, "the TLS server name")
		g.expectAudit("421")
	}
}

func TestBadRequests(t *testing.T) {
	g := newGuest(t, Config{})
	g.serve(api, 1, unreached(t))
	host := " HTTP/1.1\r\nHost: " + api + "\r\n"
	for _, c := range []struct{ request, status, audit string }{
		{"GET https://other.test/" + host, "421", "other.test"},
		{"GET / HTTP/1.0\r\n", "421", `the request is for ""`},
		{"CONNECT " + api + ":443" + host, "405", "CONNECT is not forwarded"},
		{"GET https:other.test" + host, "400", "malformed"},
		{"GET /" + host + "Host: other.test\r\n", "400", "malformed"},
		{"nonsense\r\n", "400", "malformed"},
		{"GET /" + host + "X: " + strings.Repeat("x", maxHeaderBytes) + "\r\n", "431", "exceed 64 KiB"},
		{"GET /" + host + "X: " + strings.Repeat("x", 3*maxHeaderBytes) + "\r\n", "431", "too large"},
	} {
		conn := g.dialTLS()
		fmt.Fprint(conn, c.request+"\r\n")
		if line, err := bufio.NewReader(conn).ReadString('\n'); !strings.Contains(line, c.status) {
			t.Errorf("%.80q got %q, %v; want %s", c.request, line, err, c.status)
		}
		g.expectAudit("refused: ", c.audit)
	}
	r := g.request("GET", apiURL, nil)
	r.URL.Opaque = "/ HTTP/1.0"
	g.do(g.client(2), r).expect(t, 400, "malformed")
	g.expectAudit("400")
	fmt.Fprint(g.dial(api), "GET /"+host+"\r\n")
	g.expectAudit("does not speak TLS")
}

func TestServerCertificateIsVerified(t *testing.T) {
	g := newGuest(t, Config{})
	g.serve(api, 2, hello)
	client := g.client(2)
	g.do(client, g.request("GET", apiURL, nil)).expect(t, 200, "hello")

	wary := g.sibling("two")
	wary.connectTo(api+":443", g.policy.Load().ConnectTo[api+":443"])
	wary.get(apiURL).expect(t, 502, "unknown authority")
	wary.expectAudit("502", "--upstream-ca")

	g.update(func(p *outbound.Policy) { p.UpstreamCA = nil })
	g.do(client, g.request("GET", apiURL, nil)).expect(t, 502, "unknown authority")
	g.trustInternet()
	g.do(client, g.request("GET", apiURL, nil)).expect(t, 200, "hello")
	g.connectTo(api+":443", startServer(t, "other.test", 2, unreached(t)))
	g.do(client, g.request("GET", apiURL, nil)).expect(t, 502, "valid for other.test, not "+api)
}

func TestBadResponsesAreNotQuoted(t *testing.T) {
	for _, response := range []string{
		"", "s3cret\r\n\r\n", "HTTP/1.1 200 OK\r\ns3cret\r\n\r\n", "HTTP/1.1 099 s3cret\r\n\r\n",
		"HTTP/1.1 101 s3cret\r\nConnection: upgrade\r\nUpgrade: unasked\r\n\r\n",
		"HTTP/1.1 200 OK\r\nX: " + strings.Repeat("s3cret", maxHeaderBytes) + "\r\n\r\n",
	} {
		g := newGuest(t, Config{})
		g.serveRaw(func(conn *tls.Conn) {
			must(http.ReadRequest(bufio.NewReader(conn)))
			fmt.Fprint(conn, response)
		})
		got := g.do(g.client(1), g.request("GET", apiURL, nil))
		got.expect(t, 502, "waxvm gateway: ")
		if line := g.expectAudit("502"); strings.Contains(line+got.body, "s3cret") {
			t.Errorf("the response is quoted in %q or %q", line, got.body)
		}
	}
}

func TestConnectionsAreCapped(t *testing.T) {
	g := newGuest(t, Config{})
	g.serve(api, 2, hello)
	g.connectTo("db.test:5432", listen(t, func(conn net.Conn) {
		fmt.Fprint(conn, "hi")
		_, _ = io.Copy(io.Discard, conn)
	}))
	ctx, hangUp := context.WithCancel(g.ctx)
	defer hangUp()
	for range testLimit {
		expectRead(t, g.dialUntil(ctx, "db.test:5432"), "hi")
	}
	expectReset(t, g.dial("db.test:5432"), "")
	g.expectAudit("tcp://db.test:5432 refused", "256 connections")
	g.do(g.client(1), g.request("GET", apiURL, nil)).expect(t, 503, "256 connections open, which is the limit; close some, or give the session more memory")

	other := g.sibling("two")
	other.policy.Store(g.policy.Load())
	other.get(apiURL).expect(t, 200, "hello")

	hangUp()
	g.served.Wait()
	g.get(apiURL).expect(t, 200, "hello")
}

func TestSocketsAreCapped(t *testing.T) {
	g := newGuest(t, Config{})
	g.serve(api, 2, hello)
	g.gateway.sockets.add(g.session, 2*testLimit-1)
	g.get(apiURL).expect(t, 200, "hello")
	g.get(apiURL).expect(t, 503, "512 connections to servers")
}

func TestRequestsAreCapped(t *testing.T) {
	g := newGuest(t, Config{})
	g.serve(api, 2, hello)
	requests := &g.gateway.requests
	requests.add(g.session, 2*testLimit)
	g.get(apiURL).expect(t, 503, "512 requests")
	requests.add(g.session, -2*testLimit)
	g.get(apiURL).expect(t, 200, "hello")
}
