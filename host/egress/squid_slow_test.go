//go:build linux && slow

package egress

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// startSquid runs Debian's Squid on loopback, with its stock rules, and returns its address.
// The name api leads to loopback, and the port of the HTTPS server counts as 443 does.
func startSquid(t *testing.T, securePort string) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	address := listener.Addr().String()
	listener.Close()
	dir := must(os.MkdirTemp("", "waxvm-squid-"))
	t.Cleanup(func() { os.RemoveAll(dir) })
	must(0, os.Chmod(dir, 0o755)) // Squid gives up root
	stock := strings.NewReplacer("\nhttp_port 3128", "\nhttp_port "+address, "\nhttp_access deny to_localhost", "\n").
		Replace(string(must(os.ReadFile("/etc/squid/squid.conf"))))
	config := fmt.Sprintf(`acl SSL_ports port %s
%s
hosts_file %s/hosts
dns_nameservers 127.0.0.1
visible_hostname proxy.test
pid_filename none
access_log none
cache_log /dev/null
coredump_dir none
netdb_filename none
pinger_enable off
shutdown_lifetime 0 seconds
`, securePort, stock, dir)
	must(0, os.WriteFile(filepath.Join(dir, "hosts"), []byte("127.0.0.1 "+api+"\n"), 0o644))
	must(0, os.WriteFile(filepath.Join(dir, "squid.conf"), []byte(config), 0o644))

	ctx, stop := context.WithTimeout(context.Background(), testTimeout)
	squid := exec.CommandContext(ctx, "/usr/sbin/squid", "-N", "-d1", "-n", fmt.Sprint("waxvm", os.Getpid()), "-f", filepath.Join(dir, "squid.conf"))
	squid.Cancel = func() error { return squid.Process.Signal(os.Interrupt) } // so that it removes its shared memory
	log := must(squid.StderrPipe())
	must(0, squid.Start())
	t.Cleanup(func() {
		stop()
		_, _ = io.Copy(io.Discard, log)
		_ = squid.Wait()
	})
	for lines := bufio.NewScanner(log); lines.Scan(); t.Log(lines.Text()) {
		if strings.Contains(lines.Text(), "Accepting HTTP Socket connections") {
			return address
		}
	}
	t.Fatal("Squid did not start")
	return ""
}

func portOf(address string) string { return address[strings.LastIndex(address, ":")+1:] }

func TestSlowSquid(t *testing.T) {
	describe := func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "%s %s%s <%s>", r.Method, r.Host, r.RequestURI, must(io.ReadAll(r.Body)))
	}
	plain := httptest.NewServer(http.HandlerFunc(describe))
	defer plain.Close()
	plainHost, secureHost := api+":"+portOf(plain.URL), api+":"+portOf(startServer(t, api, 2, describe))
	muteHost := api + ":" + portOf(listen(t, func(conn net.Conn) { _, _ = http.ReadRequest(bufio.NewReader(conn)) }))
	squid := startSquid(t, portOf(secureHost))

	start := func(names bool) *guest {
		network := &fakeNetwork{routes: map[string]string{squid: squid}}
		config := network.config()
		config.Proxy, config.ProxyNames = http.ProxyURL(must(url.Parse("http://u:s3cret@"+squid))), names
		g := newGuest(t, config)
		g.trustInternet()
		g.protocols = map[string]string{plainHost: "http://" + api, secureHost: api, muteHost: "http://" + api}
		return g
	}
	g := start(true)
	client := g.client(1)
	for range 2 {
		g.do(client, g.request("GET", "http://"+plainHost+"/debian/InRelease?a=b", nil)).expect(t, 200, "GET "+plainHost+"/debian/InRelease?a=b <>")
		g.do(client, g.request("PUT", "http://"+plainHost+"/up", strings.NewReader("body"))).expect(t, 200, "PUT "+plainHost+"/up <body>")
	}
	g.get("https://"+secureHost+"/").expect(t, 200, "GET "+secureHost+"/ <>")

	// Squid's error pages quote the request, with the proxy's password.
	got := g.do(client, g.request("GET", "http://"+muteHost, nil))
	if got.expect(t, 502, "squid"); strings.Contains(got.body, strings.Trim(basic("u:s3cret")[len("Basic "):], "=")) {
		t.Errorf("the guest got the proxy's password: %s", got.body)
	}

	// An address can't serve instead of the name: Squid refuses a tunnel for plain HTTP, and puts a URL's address in Host.
	g = start(false)
	g.connectTo(plainHost, plain.Listener.Addr().String())
	g.do(g.client(1), g.request("GET", "http://"+plainHost, nil)).expect(t, 502, "with status 403")
	conn := must(net.Dial("tcp", squid))
	defer conn.Close()
	fmt.Fprintf(conn, "GET %s/ HTTP/1.0\r\nHost: %s\r\n\r\n", plain.URL, plainHost)
	if got := string(must(io.ReadAll(conn))); !strings.Contains(got, "GET "+plain.Listener.Addr().String()+"/ <>") {
		t.Errorf("Squid now keeps a request's Host, so plain HTTP could go to checked addresses: %s", got)
	}
}
