package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"syscall"
	"testing"
)

func expectReset(t *testing.T, r io.Reader, want string) {
	t.Helper()
	if got, err := io.ReadAll(r); !errors.Is(err, syscall.ECONNRESET) || string(got) != want {
		t.Errorf("read %q, %v; want %q and a reset", got, err, want)
	}
}

func reset(conn net.Conn) {
	must(0, conn.(*net.TCPConn).SetLinger(0))
	conn.Close()
}

// connectPair returns the guest's and the server's ends of a connection that is passed through until ctx ends.
func (g *guest) connectPair(ctx context.Context) (near, far net.Conn) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	g.connectTo("db.test:5432", listener.Addr().String())
	near = g.dialUntil(ctx, "db.test:5432")
	far = must(listener.Accept())
	context.AfterFunc(g.ctx, func() { far.Close() })
	fmt.Fprint(near, "hi")
	expectRead(g.t, far, "hi")
	return near, far
}

func TestResetsArePassedOn(t *testing.T) {
	g := newGuest(t, Config{})
	near, far := g.connectPair(g.ctx)
	fmt.Fprint(far, "half")
	reset(far)
	expectReset(t, near, "half")
	g.expectAudit("sent=2 received=4 aborted: the server reset the connection")

	near, far = g.connectPair(g.ctx)
	fmt.Fprint(near, "half")
	reset(near)
	expectReset(t, far, "half")
	g.expectAudit("sent=6 received=0 aborted: the guest reset the connection")

	ctx, revoke := context.WithCancel(g.ctx)
	near, far = g.connectPair(ctx)
	revoke()
	expectReset(t, near, "")
	expectReset(t, far, "")
	g.expectAudit("aborted: the host ended the connection")
}

// Without a length or chunks, only a reset tells a client that a body is not whole.
func TestCutResponseResetsHTTP10(t *testing.T) {
	g := newGuest(t, Config{})
	g.serve(api, 1, func(w http.ResponseWriter, r *http.Request) {
		hello(w, r)
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	})
	conn := g.dialTLS()
	fmt.Fprintf(conn, "GET / HTTP/1.0\r\nHost: %s\r\n\r\n", api)
	if got, err := io.ReadAll(conn); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("read %q, %v; want a reset", got, err)
	}
}
