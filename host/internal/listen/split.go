package listen

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/waxvm/waxvm/host/internal/memnet"
)

// The limits on open connections. Anyone can open one, and each takes a descriptor that the host needs for its VMs too.
const (
	maxConnections = 8192
	maxPerClient   = 1024 // for one IPv4 address, or one /64 of IPv6; a proxy on loopback has no such limit
)

// http2Start is how every HTTP/2 connection begins, and no HTTP/1.1 request.
const http2Start = "PRI "

// A splitter accepts connections, and hands each to one of two listeners.
type splitter struct {
	tcp       net.Listener
	tls       *tls.Config // nil for none
	grpc, web *memnet.Listener

	mu       sync.Mutex
	open     int
	byClient map[netip.Prefix]int
}

func newSplitter(tcp net.Listener, config *tls.Config) *splitter {
	return &splitter{tcp: tcp, tls: config, grpc: memnet.Listen(), web: memnet.Listen(), byClient: map[netip.Prefix]int{}}
}

// serve gives the connections to a gRPC server and to an HTTP handler, until ctx ends.
func (s *splitter) serve(ctx context.Context, serveGRPC func(context.Context, net.Listener) error, handler http.Handler, logger *slog.Logger) error {
	web := &http.Server{
		Handler: handler, ReadHeaderTimeout: handshakeTimeout, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
	}
	servers, ctx := errgroup.WithContext(ctx)
	servers.Go(func() error { return s.run(ctx) })
	servers.Go(func() error { return serveGRPC(ctx, s.grpc) })
	servers.Go(func() error {
		defer context.AfterFunc(ctx, func() { web.Close() })()
		if err := web.Serve(s.web); ctx.Err() == nil {
			return err
		}
		return nil
	})
	return servers.Wait()
}

// run accepts connections until ctx ends, and then closes them all.
func (s *splitter) run(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { s.tcp.Close() })()
	for {
		conn, err := s.tcp.Accept()
		switch {
		case ctx.Err() != nil && err != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return err
		case err != nil: // such as a shortage of descriptors, whose end nothing announces
			time.Sleep(100 * time.Millisecond)
			continue
		}
		client := clientOf(conn.RemoteAddr())
		if !s.count(client, +1) {
			s.count(client, -1)
			conn.Close()
			continue
		}
		stop := context.AfterFunc(ctx, func() { conn.Close() })
		go s.handOver(ctx, OnClose(conn, func() {
			stop()
			s.count(client, -1)
		}))
	}
}

func clientOf(address net.Addr) netip.Prefix {
	ip := address.(*net.TCPAddr).AddrPort().Addr().Unmap()
	client, _ := ip.Prefix(min(ip.BitLen(), 64))
	return client
}

// count changes the number of a client's connections, and reports whether the result is within the limits.
func (s *splitter) count(client netip.Prefix, change int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open += change
	s.byClient[client] += change
	if s.byClient[client] == 0 {
		delete(s.byClient, client)
	}
	isLoopback := client.Addr().IsLoopback() || client.Contains(netip.IPv6Loopback())
	return s.open <= maxConnections && (s.byClient[client] <= maxPerClient || isLoopback)
}

func (s *splitter) handOver(ctx context.Context, conn net.Conn) {
	if s.tls != nil {
		conn = tls.Server(conn, s.tls)
	}
	start := make([]byte, len(http2Start))
	_ = conn.SetDeadline(time.Now().Add(handshakeTimeout)) // if this fails, so does the read
	if _, err := io.ReadFull(conn, start); err != nil || conn.SetDeadline(time.Time{}) != nil {
		conn.Close()
		return
	}
	to := s.web
	if string(start) == http2Start {
		to = s.grpc
	}
	if to.Offer(ctx, &peekedConn{conn, io.MultiReader(bytes.NewReader(start), conn)}) != nil {
		conn.Close()
	}
}

// OnClose returns a connection that calls f when it is first closed, so that a listener can count its clients.
func OnClose(conn net.Conn, f func()) net.Conn { return &countedConn{conn, sync.OnceFunc(f)} }

type countedConn struct {
	net.Conn
	onClose func()
}

func (c *countedConn) Close() error {
	c.onClose()
	return c.Conn.Close()
}

// A peekedConn gives back the bytes that were read to tell its protocol.
type peekedConn struct {
	net.Conn
	all io.Reader
}

func (c *peekedConn) Read(p []byte) (int, error) { return c.all.Read(p) }
