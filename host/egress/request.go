package egress

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/net/http/httpguts"
)

// ServeHTTP forwards a request and audits it. httputil.ReverseProxy is unsuitable, because it edits headers
// and queries, and loses a request's trailers and the bytes that follow an upgrade.
func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.handlers.RLock()
	defer s.handlers.RUnlock()
	s.unhandled.Store(false)
	e := &auditEntry{
		subject: fmt.Sprintf("%.20s %s://%s%.300s", r.Method, s.scheme(), s.Host, r.URL.EscapedPath()),
		problem: "aborted: a function in egress.Config panicked",
	}
	defer func() { s.Audit(e.String()) }()

	reply := &reply{link: s.link, w: w, request: r, entry: e}
	body := &requestBody{from: r.Body, entry: e}
	body.ended.Store(r.ContentLength == 0)
	defer s.gateway.requests.add(s.Session, -1)
	if s.gateway.requests.add(s.Session, 1) > s.maxRequests() {
		reply.refuse(refuse(http.StatusServiceUnavailable, "the session has %d requests under way, which is the limit", s.maxRequests()))
		return
	}
	response, err := s.forward(r, body, reply)
	if err != nil {
		reply.refuse(explain("the request to "+s.Host+" failed", err))
		return
	}
	if response.Body == nil { // http.Client allows a RoundTripper to return a nil body
		response.Body = http.NoBody
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusSwitchingProtocols {
		if !body.ended.Load() { // the transport still reads from the buffer that an upgrade takes over
			reply.refuse(refuse(http.StatusBadGateway, "the server switched protocols before the request's body had ended"))
			return
		}
		reply.upgrade(response)
		return
	}
	reply.relay(response)
	if r.ProtoMajor == 1 && !body.ended.Load() {
		s.http.SetKeepAlivesEnabled(false) // the rest of the body must not be parsed as a request
	}
}

func (s *server) forward(r *http.Request, body *requestBody, reply *reply) (*http.Response, error) {
	defer reply.endInterim()
	if s.refused != nil {
		return nil, s.refused
	}
	target, err := s.check(r)
	if err != nil {
		return nil, err
	}
	ctx := context.WithValue(r.Context(), entryKey{}, reply.entry)
	out := r.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{Got1xxResponse: reply.interim}))
	out.URL, out.RequestURI, out.Header, out.Body = target, "", r.Header.Clone(), body
	if r.ContentLength == 0 {
		out.Body = http.NoBody
	} else if len(r.Trailer) > 0 {
		// By default, the transport probes the body in a goroutine that fills r.Trailer while another goroutine
		// reads it.
		out.TransferEncoding = []string{"chunked"}
	}
	if httpguts.HeaderValuesContainsToken(r.Header["Upgrade"], "h2c") { // after this upgrade, the gateway could not read the requests
		for _, name := range []string{"Upgrade", "Connection", "Http2-Settings"} {
			delete(out.Header, name)
		}
	}
	_ = http.NewResponseController(reply.w).EnableFullDuplex() // supported for both HTTP/1 and HTTP/2
	return s.transport.RoundTrip(out)
}

// check returns the URL to which a request goes, or an error that says why the request is refused.
func (l *link) check(r *http.Request) (*url.URL, error) {
	switch {
	case r.Method == http.MethodConnect:
		return nil, refuse(http.StatusMethodNotAllowed, "CONNECT is not forwarded; connect to the server itself, with no proxy")
	case !l.isServer(r.Host):
		return nil, refuse(http.StatusMisdirectedRequest, "the request is for %.100q, but the connection was made to %s", r.Host, l.Host)
	case headerSize(r) > maxHeaderBytes:
		return nil, refuse(http.StatusRequestHeaderFieldsTooLarge, "the request's URL and headers exceed %d KiB", maxHeaderBytes>>10)
	case r.URL.Opaque != "" || strings.Contains(r.RequestURI, " "):
		return nil, refuse(http.StatusBadRequest, "the request's path is malformed")
	}
	target := *r.URL
	target.Scheme, target.User, target.Host = l.scheme(), nil, l.Host
	return &target, nil
}

// isServer reports whether a request's HOST or HOST:PORT names the link's server.
func (l *link) isServer(authority string) bool {
	name := strings.TrimSuffix(strings.TrimSuffix(authority, ":"+strconv.Itoa(int(l.Port))), ".")
	return len(name) == len(l.Host) && strings.EqualFold(name, l.Host) // equal lengths rule out Unicode case folding
}

func headerSize(r *http.Request) int {
	size := len(r.RequestURI)
	for name, values := range r.Header {
		for _, value := range values {
			size += len(name) + len(": \r\n") + len(value)
		}
	}
	return size
}

// A requestBody counts the bytes read from a request's body. Its Close leaves the underlying body for net/http to
// close.
type requestBody struct {
	from          io.Reader
	entry         *auditEntry
	ended, closed atomic.Bool
}

func (b *requestBody) Read(p []byte) (int, error) {
	if b.closed.Load() {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := b.from.Read(p)
	b.entry.sent.Add(int64(n))
	if err == io.EOF {
		b.ended.Store(true)
	}
	return n, err
}

func (b *requestBody) Close() error {
	b.closed.Store(true)
	return nil
}
