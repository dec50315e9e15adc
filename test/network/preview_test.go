//go:build linux

package network

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

// streamingServer echoes an upgraded connection. To any other request it sends one event, and then nothing more.
const streamingServer = `
import socketserver
class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        head = b"".join(iter(self.rfile.readline, b"\r\n"))
        if b"Upgrade: websocket" in head:
            self.wfile.write(b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
        else:
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: first\n\n")
        for line in self.rfile:
            self.wfile.write(line)
socketserver.ThreadingTCPServer(("127.0.0.1", 8000), Handler).serve_forever()
`

// checkPreviews visits the session dev, which it first puts to sleep.
func checkPreviews(t *testing.T, s *server, c rig.CLI) {
	ca, err := os.ReadFile(s.caFile)
	rig.Must(t, err)
	trust := x509.NewCertPool()
	trust.AppendCertsFromPEM(ca)
	transport := &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: trust},
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, strings.TrimPrefix(s.url, "https://"))
		},
	}
	defer transport.CloseIdleConnections()
	get := func(url string, header http.Header, want int) io.ReadCloser {
		t.Helper()
		request, err := http.NewRequestWithContext(rig.Context(t), http.MethodGet, url, nil)
		rig.Must(t, err)
		request.Header = header
		response, err := transport.RoundTrip(request)
		rig.Must(t, err)
		t.Cleanup(func() { response.Body.Close() })
		if response.StatusCode != want {
			t.Fatalf("%s gave %s, want %d", url, response.Status, want)
		}
		return response.Body
	}

	c.OK("exec", "dev", "--service", "web", "--", "python3", "-c", streamingServer) // it doesn't name its port
	c.OK("sleep", "dev")
	link := strings.TrimSpace(c.OK("preview", "dev", "8000"))
	bare, _, _ := strings.Cut(link, "?")
	get(bare, http.Header{}, http.StatusForbidden)
	if state := rig.CLIJSON[rig.CLISession](c, "info", "dev", "--json").State; state != "asleep" {
		t.Errorf("after a visit without the token, the session is %s", state)
	}

	events := bufio.NewReader(get(link, http.Header{}, http.StatusOK))
	rig.WantNext(t, events, "data: first\n\n")
	socket := get(link, http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}, http.StatusSwitchingProtocols).(io.ReadWriter)
	rig.Must(t, rig.ErrOf(io.WriteString(socket, "ping\n")))
	rig.WantNext(t, socket, "ping\n")

	c.OK("preview", "dev", "8000", "--revoke")
	for _, open := range []io.Reader{events, socket} {
		if rest, _ := io.ReadAll(open); len(rest) > 0 {
			t.Errorf("after the revocation came %q", rest)
		}
	}
	get(link, http.Header{}, http.StatusForbidden)

	c.Run("preview", "dev", "8000", "--public").WantFailure(t, 125, "--public-previews")
	s.OK("project", "update", "team", "--public-previews")
	c.WantOutput(bare+"\n", "preview", "dev", "8000", "--public")
	rig.WantNext(t, get(bare, http.Header{}, http.StatusOK), "data: first\n\n")
	c.OK("kill", "dev", "web")
}
