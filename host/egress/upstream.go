package egress

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/waxvm/waxvm/host/internal/outbound"
	"github.com/waxvm/waxvm/host/internal/redact"
)

// An upstream is the transport that sends a link's requests to its server, and to no other. It adds the secrets,
// so its callers never see them.
type upstream struct {
	*link

	mu        sync.Mutex
	transport idleCloser
	connectTo string // the policy's route when transport was made
	trusted   []byte // the policy's UpstreamCA at that time
}

type idleCloser interface {
	http.RoundTripper
	CloseIdleConnections()
}

func (u *upstream) RoundTrip(r *http.Request) (*http.Response, error) {
	policy := u.Policy()
	out, err := u.prepare(r)
	var transport http.RoundTripper
	if err == nil {
		transport, err = u.transportFor(policy, r.ProtoMajor == 2)
	}
	if err == nil && u.Protocol == outbound.ProtocolHTTPS {
		var redactor *redact.Redactor
		if redactor, err = u.swapTokens(out, policy); redactor != nil {
			transport = redactingTransport{transport, redactor}
		}
	}
	if err != nil {
		if r.Body != nil {
			r.Body.Close()
		}
		return nil, err
	}
	response, err := transport.RoundTrip(out)
	if err != nil {
		return nil, explain("no valid response from "+u.Host, err)
	}
	if response.StatusCode < 100 || response.StatusCode > 999 {
		response.Body.Close()
		return nil, refuse(http.StatusBadGateway, "no valid response from %s", u.Host)
	}
	response.Request = r // out holds the secrets
	return response, nil
}

// prepare returns a copy of r to send to the server. The copy still holds tokens.
func (u *upstream) prepare(r *http.Request) (*http.Request, error) {
	if r.URL.Scheme != u.scheme() || !u.isServer(r.URL.Host) || r.Host != "" && !u.isServer(r.Host) {
		return nil, refuse(http.StatusBadGateway, "Config.Wrap sent a request for %s elsewhere; Spec.ConnectTo is the way to do that", u.Host)
	}
	out := r.WithContext(r.Context())
	out.URL, out.Header = verbatim(*r.URL), r.Header.Clone()
	if out.Header == nil {
		out.Header = http.Header{}
	}
	if _, ok := out.Header["User-Agent"]; !ok {
		out.Header["User-Agent"] = nil // otherwise the transport would add its own
	}
	return out, nil
}

// verbatim returns a URL whose path is sent as it was received, even with bytes that should have been escaped.
func verbatim(u url.URL) *url.URL {
	if path, err := url.PathUnescape(u.RawPath); err == nil && path == u.Path && !strings.HasPrefix(u.RawPath, "//") {
		u.Opaque = u.RawPath
	}
	return &u
}

// transportFor returns a transport whose connections were all made under this policy's route and trust.
func (u *upstream) transportFor(policy *outbound.Policy, http2 bool) (http.RoundTripper, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	connectTo := policy.ConnectTo[u.target()]
	if u.transport != nil {
		if connectTo == u.connectTo && bytes.Equal(policy.UpstreamCA, u.trusted) {
			return u.transport, nil
		}
		u.transport.CloseIdleConnections()
	}
	proxy, err := u.httpProxy(connectTo, http2)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			return u.dial(connectTo)
		},
		TLSClientConfig:        &tls.Config{ServerName: u.Host, RootCAs: roots(policy.UpstreamCA)},
		TLSHandshakeTimeout:    handshakeTimeout,
		Protocols:              protocols(http2, u.Protocol == outbound.ProtocolHTTPS),
		HTTP2:                  &http.HTTP2Config{MaxReceiveBufferPerStream: 2 << 20, MaxReceiveBufferPerConnection: 8 << 20},
		DisableCompression:     true,
		ExpectContinueTimeout:  time.Second,
		MaxResponseHeaderBytes: 4 * maxHeaderBytes,
		MaxIdleConnsPerHost:    8,
		IdleConnTimeout:        90 * time.Second,
	}
	u.transport, u.connectTo, u.trusted = transport, connectTo, policy.UpstreamCA
	if proxy != nil {
		u.transport = u.throughProxy(transport, proxy)
	}
	return u.transport, nil
}

// protocols returns the protocols to offer a server. They are those that the guest's client would have offered
// without a gateway.
func protocols(http2, secure bool) *http.Protocols {
	var p http.Protocols
	p.SetHTTP1(!http2 || secure)
	p.SetHTTP2(http2 && secure)
	p.SetUnencryptedHTTP2(http2 && !secure)
	return &p
}

// roots returns the system's CAs and those in the PEM text more. If more is empty it returns nil, which means the
// system's.
func roots(more []byte) *x509.CertPool {
	if len(more) == 0 {
		return nil
	}
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	pool.AppendCertsFromPEM(bytes.TrimPrefix(more, []byte(byteOrderMark)))
	return pool
}
