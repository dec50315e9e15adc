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

// resetPeer defines two Python functions. send_half sends "half" and resets the connection.
// read_to_end returns what it read, and whether the connection ended or was reset.
const resetPeer = `
import socket, struct
def send_half(conn):
    conn.sendall(b"half")
    conn.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    conn.close()
def read_to_end(conn):
    heard = b""
    try:
        while data := conn.recv(99): heard += data
        return heard + b" end"
    except ConnectionResetError: return heard + b" reset"
`

// sendHalf does in Go what send_half does in resetPeer.
func sendHalf(conn net.Conn) {
	fmt.Fprint(conn, "half")
	_ = conn.(interface{ SetLinger(int) error }).SetLinger(0)
	conn.Close()
}

// readToEnd does in Go what read_to_end does in resetPeer.
func readToEnd(conn net.Conn) string {
	heard, err := io.ReadAll(conn)
	if errors.Is(err, syscall.ECONNRESET) {
		return string(heard) + " reset"
	}
	return fmt.Sprint(string(heard), " end ", err)
}

// serveResets starts and allows two servers: one resets its connection, and one waits for a reset.
// It returns the subtest that uses them.
func serveResets(t *testing.T, upstream *rig.Upstream) func(*testing.T, *rig.Upstream, *host.Session) {
	heard := make(chan string, 1)
	serveTCP(t, upstream, "reset.example.com:7001", func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 1))
		sendHalf(conn)
	})
	serveTCP(t, upstream, "reset.example.com:7002", func(conn net.Conn) {
		fmt.Fprint(conn, "?")
		heard <- readToEnd(conn)
	})
	return func(t *testing.T, _ *rig.Upstream, s *host.Session) {
		rig.WantOutput(t, s, `python3 -c '`+resetPeer+`
conn = socket.create_connection(("reset.example.com", 7001))
conn.sendall(b"?")
print(read_to_end(conn).decode())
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
