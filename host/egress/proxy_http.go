package egress

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/waxvm/waxvm/host/internal/outbound"
	"github.com/waxvm/waxvm/host/internal/redact"
)

// httpProxy returns the proxy to which the link's requests are sent as plain HTTP. It returns nil if they go
// through a tunnel, or directly to the server. Such a proxy replaces a request's Host with the host in its URL, so
// it works only with names and not with addresses.
func (l *link) httpProxy(connectTo string, http2 bool) (*url.URL, error) {
	if l.Protocol != outbound.ProtocolHTTP || !l.gateway.config.ProxyNames || connectTo != "" || http2 {
		return nil, nil
	}
	return l.proxyFor(l.ctx, l.target())
}

// A proxiedHTTP sends plain HTTP requests to a proxy, because most proxies refuse a tunnel to port 80.
type proxiedHTTP struct {
	*http.Transport
	target      string
	credentials string
}

// throughProxy makes a transport connect to a proxy instead of the link's server.
func (l *link) throughProxy(transport *http.Transport, proxy *url.URL) proxiedHTTP {
	transport.DialContext = func(context.Context, string, string) (net.Conn, error) {
		return l.openSocket(func(ctx context.Context) (net.Conn, error) { return l.dialProxy(ctx, proxy) })
	}
	return proxiedHTTP{transport, strings.TrimSuffix(l.target(), ":80"), proxyCredentials(proxy)}
}

func (p proxiedHTTP) RoundTrip(r *http.Request) (*http.Response, error) {
	path, _, _ := strings.Cut(r.URL.RequestURI(), "?")
	if !strings.HasPrefix(path, "/") { // OPTIONS *
		path = ""
	}
	r.URL.Opaque = "//" + p.target + path // the transport sends this as an absolute URL
	r.Header.Del("Proxy-Authorization")
	if p.credentials != "" {
		r.Header.Set("Proxy-Authorization", "Basic "+p.credentials)
		requestReadableResponse(r)
	}
	response, err := p.Transport.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusProxyAuthRequired {
		err = refuse(http.StatusBadGateway, "the host's proxy answered with status %d", response.StatusCode)
	} else if p.credentials != "" && (response.StatusCode >= http.StatusBadRequest || strings.EqualFold(r.Method, http.MethodTrace)) {
		redactor := new(redact.Redactor) // a proxy's own answers can quote the request
		redactor.AddExact(strings.TrimRight(p.credentials, "="), "redacted")
		err = redactResponse(redactor, response, hasText(r, response))
	}
	if err != nil {
		response.Body.Close()
		return nil, err
	}
	return response, nil
}
