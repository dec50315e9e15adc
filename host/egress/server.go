package egress

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/waxvm/waxvm/host/internal/outbound"
)

// A server speaks HTTP to the guest on one link.
type server struct {
	*link
	http      http.Server
	transport http.RoundTripper
	handlers  sync.RWMutex // each running handler holds a read lock
	unhandled atomic.Bool  // a request has begun, and has not reached a handler
}

// serveHTTP reads the guest's HTTP requests, and forwards each to the server.
func (l *link) serveHTTP() {
	var conn net.Conn = l.Stream
	if l.Protocol == outbound.ProtocolHTTPS {
		var err error
		if conn, err = l.handshake(); err != nil {
			l.auditRefusal(explain("the guest's TLS handshake failed", err))
			return
		}
	}
	s := &server{link: l, transport: &upstream{link: l}}
	if wrap := l.gateway.config.Wrap; wrap != nil {
		s.transport = wrap(l.Session, s.transport)
	}
	listener := &oneConnListener{conn: conn, done: make(chan struct{})}
	s.http = http.Server{
		Handler:                      s,
		Protocols:                    new(http.Protocols),
		HTTP2:                        &http.HTTP2Config{MaxConcurrentStreams: maxStreams, MaxReadFrameSize: 64 << 10},
		MaxHeaderBytes:               2 * maxHeaderBytes, // so that the handler can explain a header that is slightly too large
		ReadHeaderTimeout:            handshakeTimeout,
		IdleTimeout:                  idleTimeout,
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     discardLog,
		BaseContext:                  func(net.Listener) context.Context { return l.ctx },
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateActive, http.StateIdle:
				s.unhandled.Store(state == http.StateActive)
			case http.StateClosed, http.StateHijacked:
				close(listener.done)
			}
		},
	}
	s.http.Protocols.SetHTTP1(true)
	s.http.Protocols.SetHTTP2(true)
	s.http.Protocols.SetUnencryptedHTTP2(l.Protocol == outbound.ProtocolHTTP)
	_ = s.http.Serve(listener) // always the listener's net.ErrClosed

	s.handlers.Lock()
	defer s.handlers.Unlock()
	if s.unhandled.Load() {
		l.auditRefusal(refuse(http.StatusBadRequest, "a request was malformed, unfinished or too large"))
	}
	l.end()
}

// discardLog keeps a guest from filling the log of the program that the gateway is part of.
var discardLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)

// handshake accepts the guest's TLS connection, with a certificate for the link's server. It does so even if the
// guest asks for another name. A client that continues is then told what was wrong in an HTTP response.
func (l *link) handshake() (net.Conn, error) {
	l.gateway.mu.Lock()
	authority := l.gateway.issuer
	l.gateway.mu.Unlock()
	var misnamed *refusal
	conn := tls.Server(l.Stream, &tls.Config{
		NextProtos:             []string{"h2", "http/1.1", "http/1.0"},
		SessionTicketsDisabled: true,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			if !strings.EqualFold(hello.ServerName, l.Host) {
				misnamed = refuse(http.StatusMisdirectedRequest, "the TLS server name %.100q is not %s, to which the connection was made", hello.ServerName, l.Host)
			}
			return authority.leaf(l.Host)
		},
	})
	ctx, cancel := context.WithTimeout(l.ctx, handshakeTimeout)
	defer cancel()
	err := conn.HandshakeContext(ctx)
	if misnamed != nil {
		l.refused = misnamed
		if err != nil {
			err = misnamed
		}
	}
	return conn, err
}

// A oneConnListener accepts one connection. Its next Accept blocks until done is closed.
type oneConnListener struct {
	conn  net.Conn
	taken bool
	done  chan struct{}
}

func (l *oneConnListener) Accept() (net.Conn, error) {
	if !l.taken {
		l.taken = true
		return l.conn, nil
	}
	<-l.done
	return nil, net.ErrClosed
}

func (l *oneConnListener) Addr() net.Addr { return l.conn.LocalAddr() }
func (l *oneConnListener) Close() error   { return nil }
