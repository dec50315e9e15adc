//go:build linux

package calls

import (
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/net/nettest"

	"github.com/waxvm/waxvm/test/internal/rig"
)

// The guest joins each pair of connections, so the test holds both ends.
func TestConnConforms(t *testing.T) {
	s := rig.SharedSession(t)
	defer rig.HoldCuts()() // a cut breaks a connection to the guest
	address := rig.StartGuestServer(t, s, "127.0.0.1", `import threading
def relay(source, sink):
    try:
        while data := source.recv(1 << 16): sink.sendall(data)
    except OSError: pass
    try: sink.shutdown(socket.SHUT_WR)
    except OSError: pass
while True:
    a, b = server.accept()[0], server.accept()[0]
    for ends in (a, b), (b, a): threading.Thread(target=relay, args=ends).start()`)
	nettest.TestConn(t, func() (a, b net.Conn, stop func(), err error) {
		if a, err = s.DialContext(rig.Context(t), "tcp", address); err != nil {
			return nil, nil, nil, err
		}
		b, err = s.DialContext(rig.Context(t), "tcp", address)
		return a, b, func() { a.Close(); b.Close() }, err
	})
}

func TestDialHalfClose(t *testing.T) {
	s := rig.SharedSession(t)
	defer rig.HoldCuts()() // a cut breaks a connection to the guest
	address := rig.StartGuestServer(t, s, "::1", `conn = server.accept()[0]
conn.sendall(b"%d" % len(conn.makefile("rb").read()))`)
	conn, err := s.DialContext(rig.Context(t), "tcp", address)
	rig.Must(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, rig.SeqOutput(200000))
	rig.Must(t, errors.Join(err, conn.(interface{ CloseWrite() error }).CloseWrite()))
	if reply, err := io.ReadAll(conn); string(reply) != "1288895" || err != nil {
		t.Errorf("got %q, %v", reply, err)
	}
}

func TestDialServesHTTP(t *testing.T) {
	s := rig.SharedSession(t)
	defer rig.HoldCuts()() // a cut breaks a connection to the guest
	address := rig.StartGuestServer(t, s, "127.0.0.1", `conn = server.accept()[0]
conn.recv(4096); conn.sendall(b"HTTP/1.0 200 OK\r\n\r\nok")`)
	request, _ := http.NewRequestWithContext(rig.Context(t), http.MethodGet, "http://"+address, nil)
	response, err := (&http.Transport{DialContext: s.DialContext}).RoundTrip(request)
	rig.Must(t, err)
	defer response.Body.Close()
	if body, err := io.ReadAll(response.Body); string(body) != "ok" || err != nil {
		t.Errorf("got %q, %v", body, err)
	}
}

func TestDialErrors(t *testing.T) {
	s := rig.SharedSession(t)
	for _, c := range []struct {
		network, address string
		want             error
	}{
		{"tcp", "localhost:9", syscall.ECONNREFUSED},
		{"tcp", "localhost:2024", syscall.ECONNREFUSED},
		{"tcp", "localhost", fs.ErrInvalid},
		{"tcp", "localhost:65536", fs.ErrInvalid},
		{"tcp", "db.invalid:80", fs.ErrInvalid},
		{"udp", "localhost:53", fs.ErrInvalid},
	} {
		if _, err := s.DialContext(rig.Context(t), c.network, c.address); !errors.Is(err, c.want) || !strings.Contains(err.Error(), c.address) {
			t.Errorf("%s %s: got %v, want %v and the address", c.network, c.address, err, c.want)
		}
	}
}
