//go:build linux

package egress

import (
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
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

// readToEnd is the function of that name in resetPeer.
func readToEnd(conn net.Conn) string {
	heard, err := io.ReadAll(conn)
	if errors.Is(err, syscall.ECONNRESET) {
		return string(heard) + " reset"
	}
	return fmt.Sprint(string(heard), " end ", err)
}

// serveResets allows a server that resets, and one that waits for a reset. It returns their test.
func serveResets(o *rig.Upstream, t *testing.T) func(*testing.T, *rig.Upstream, *host.Session) {
	heard := make(chan string, 1)
	serveTCP(o, t, "reset.example.com:7001", func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 1))
		sendHalf(conn)
	})
	serveTCP(o, t, "reset.example.com:7002", func(conn net.Conn) {
		fmt.Fprint(conn, "?")
		heard <- readToEnd(conn)
	})
	return func(t *testing.T, _ *rig.Upstream, s *host.Session) {
		rig.WantOutput(t, s, `python3 -c '`+resetPeer+`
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

func checkEgressAtForwardLimit(t *testing.T, _ *rig.Upstream, s *host.Session) {
	address := rig.StartGuestServer(t, s, "127.0.0.1", `held = []
while True: held.append(server.accept())`)
	for range 512 {
		conn, err := s.DialContext(rig.Context(t), "tcp", address)
		rig.Must(t, err)
		defer conn.Close()
	}
	if _, err := s.DialContext(rig.Context(t), "tcp", address); err == nil {
		t.Error("a connection over the limit was forwarded")
	}
	rig.WantOutput(t, s, "curl -sS -m 50 https://"+rig.APIHost+"/hello", "hello\n")
}
