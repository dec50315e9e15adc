package egress

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
)

func TestProxyNames(t *testing.T) {
	network := &fakeNetwork{routes: map[string]string{api + ":443": startServer(t, api, 2, hello)}}
	network.routes["10.0.0.8:3128"] = startProxy(t, network, "")
	t.Setenv("HTTPS_PROXY", "http://u:s3cret@10.0.0.8:3128")
	t.Setenv("NO_PROXY", "direct.test")
	newGuest(t, network.config()).get(apiURL).expect(t, 502, "can't resolve "+api+"; WAXVM_PROXY_NAMES=1")
	network.expectDialed(t)

	t.Setenv("WAXVM_PROXY_NAMES", "1")
	g := newGuest(t, network.config())
	g.trustInternet()
	g.get(apiURL).expect(t, 200, "hello")
	network.expectDialed(t, "10.0.0.8:3128", api+":443")

	network.setAnswer("10.0.0.1")
	g.get("https://direct.test").expect(t, 403, "private")
	network.expectDialed(t)
}

func TestPlainHTTPGoesToTheProxyWhole(t *testing.T) {
	credentials := basic("u:s3cret")
	network := &fakeNetwork{routes: map[string]string{"proxy.test:80": listen(t, func(conn net.Conn) {
		r := must(http.ReadRequest(bufio.NewReader(conn)))
		fmt.Fprintf(conn, "HTTP/1.1 %s OK\r\nConnection: close\r\n\r\n%s %s %s", r.Header.Get("Status"), r.Method, r.RequestURI, url.QueryEscape(strings.Join(r.Header["Proxy-Authorization"], "")))
	})}}
	config := network.config()
	config.Proxy, config.ProxyNames = http.ProxyURL(must(url.Parse("http://u:s3cret@proxy.test"))), true
	g := newGuest(t, config)
	do := func(method, path, status string) answer {
		r := g.request(method, "http://"+api, nil, "Status", status, "Proxy-Authorization", "mine")
		r.URL.Opaque = path
		return g.do(g.client(1), r)
	}
	do("GET", "/a%2f{b}?c=%zz", "200").expect(t, 200, "GET http://"+api+"/a%2f{b}?c=%zz "+url.QueryEscape(credentials))
	do("OPTIONS", "*", "200").expect(t, 200, "OPTIONS http://"+api+" ")
	do("GET", "/", "503").expect(t, 503, "Basic+redacted")
	do("TRACE", "/", "200").expect(t, 200, "Basic+redacted")
	do("GET", "/", "407").expect(t, 502, "the host's proxy answered with status 407")
}

func TestRefusedTunnelNamesTheFix(t *testing.T) {
	network := &fakeNetwork{answer: public4, routes: map[string]string{"proxy.test:80": listen(t, func(conn net.Conn) {
		expectRead(t, conn, "CONNECT "+public4+":80 ")
		fmt.Fprint(conn, "HTTP/1.1 403 Forbidden\r\n\r\n")
		_, _ = io.Copy(io.Discard, conn)
	})}}
	config := network.config()
	config.Proxy = http.ProxyURL(must(url.Parse("http://proxy.test")))
	g := newGuest(t, config)
	g.do(g.client(1), g.request("GET", "http://"+api, nil)).expect(t, 502, "with status 403; WAXVM_PROXY_NAMES=1")
}
