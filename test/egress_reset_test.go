//go:build linux

package test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"testing"

	"github.com/waxvm/waxvm/host"
)

// resetPeer is Python with which a peer sends "half" and resets, or reads to the end and says how that came.
const resetPeer = `
import socket, struct
def send_half(conn):
    conn.sendall(b"half")
    conn.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    conn.close()
def hear(conn):
    heard = b""
    try:
        while data := conn.recv(99): heard += data
        return heard + b" end"
    except ConnectionResetError: return heard + b" reset"
`

// sendHalf is send_half in resetPeer.
func sendHalf(conn net.Conn) {
	fmt.Fprint(conn, "half")
	_ = conn.(interface{ SetLinger(int) error }).SetLinger(0)
	conn.Close()
}

// hear is the function of that name in resetPeer.
func hear(conn net.Conn) string {
	heard, err := io.ReadAll(conn)
	if errors.Is(err, syscall.ECONNRESET) {
		return string(heard) + " reset"
	}
	return fmt.Sprint(string(heard), " end ", err)
}

// serveResets allows a server that resets, and one that waits for a reset. It returns their test.
func (o *outside) serveResets(t *testing.T) func(*testing.T, *outside, *host.Session) {
	heard := make(chan string, 1)
	o.serveTCP(t, "reset.example.com:7001", func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 1))
		sendHalf(conn)
	})
	o.serveTCP(t, "reset.example.com:7002", func(conn net.Conn) {
		fmt.Fprint(conn, "?")
		heard <- hear(conn)
	})
	return func(t *testing.T, _ *outside, s *host.Session) {
		expect(t, s, `python3 -c '`+resetPeer+`
conn = socket.create_connection(("reset.example.com", 7001))
conn.sendall(b"?")
print(hear(conn).decode())
conn = socket.create_connection(("reset.example.com", 7002))
conn.recv(1)
send_half(conn)'`, "half reset\n")
		if got := <-heard; got != "half reset" {
			t.Fatalf("the server heard %q", got)
		}
		awaitAudit(t, s, "tcp://reset.example.com:7001 sent=1 received=4 aborted: the server reset the connection")
		awaitAudit(t, s, "tcp://reset.example.com:7002 sent=4 received=1 aborted: the guest reset the connection")
	}
}

func egressBesideForwarded(t *testing.T, _ *outside, s *host.Session) {
	address := guestServer(t, s, "127.0.0.1", `held = []
while True: held.append(server.accept())`)
	for range 512 {
		conn, err := s.DialContext(testContext(t), "tcp", address)
		must(t, err)
		defer conn.Close()
	}
	if _, err := s.DialContext(testContext(t), "tcp", address); err == nil {
		t.Error("a connection over the limit was forwarded")
	}
	expect(t, s, "curl -sS -m 50 https://"+apiName+"/hello", "hello\n")
}
