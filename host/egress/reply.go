package egress

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/textproto"
	"slices"
	"strings"
	"sync"

	"github.com/waxvm/waxvm/host/internal/splice"
)

// A reply writes the response to one of the guest's requests.
type reply struct {
	link    *link
	w       http.ResponseWriter
	request *http.Request
	entry   *auditEntry

	mu    sync.Mutex
	final bool // no more 1xx responses may be written
}

// interim relays a 1xx response. It skips 100 Continue, which net/http sends itself when the body is first read.
func (r *reply) interim(status int, header textproto.MIMEHeader) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.final && status > http.StatusSwitchingProtocols && r.request.ProtoAtLeast(1, 1) {
		r.writeHeader(status, http.Header(header))
	}
	return nil
}

func (r *reply) endInterim() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.final = true
}

// writeHeader sends exactly these headers, except those that HTTP/2 forbids.
func (r *reply) writeHeader(status int, from http.Header) {
	header := r.w.Header()
	header["Date"], header["Content-Type"] = nil, nil // otherwise net/http would add its own
	maps.Copy(header, from)
	if r.request.ProtoMajor == 2 {
		for _, name := range []string{"Connection", "Keep-Alive", "Proxy-Connection", "Transfer-Encoding", "Upgrade"} {
			delete(header, name)
		}
		header["Content-Length"] = from["Content-Length"]
	}
	r.w.WriteHeader(status)
	clear(header)
}

// refuse sends the guest an error from the gateway itself.
func (r *reply) refuse(why *refusal) {
	if r.request.Context().Err() != nil {
		r.abort("the connection ended before the response")
	}
	r.entry.status = why.status
	r.entry.problem = "refused: " + why.reason
	if r.request.ProtoMajor == 1 {
		r.w.Header().Set("Connection", "close") // the body may be unread
	}
	http.Error(r.w, why.Error(), why.status)
}

// abort ends the response abnormally, so that the guest can't mistake a part of it for the whole. It does not
// return.
func (r *reply) abort(why string) {
	r.entry.problem = "aborted: " + why
	if !r.request.ProtoAtLeast(1, 1) { // a body without a length ends with its connection
		splice.Reset(r.link.Stream)
	}
	panic(http.ErrAbortHandler)
}

// relay sends a response to the guest, and flushes each piece as it arrives.
func (r *reply) relay(response *http.Response) {
	r.entry.status = response.StatusCode
	header := http.Header{}
	maps.Copy(header, response.Header)
	if len(response.Trailer) > 0 {
		header.Set("Trailer", strings.Join(slices.Sorted(maps.Keys(response.Trailer)), ", "))
	}
	if response.Close {
		header.Set("Connection", "close")
	}
	r.writeHeader(response.StatusCode, header)
	body := flushingWriter{r.w}
	if response.ContentLength != 0 { // without a body, the headers must end the stream, as gRPC requires for an early error
		_, _ = body.Write(nil) // flushes the headers; if this fails, so does the next write
	}
	switch readErr, writeErr := splice.Copy(body, response.Body, &r.entry.received); {
	case writeErr != nil || readErr != nil && r.request.Context().Err() != nil:
		r.abort("the connection ended during the response")
	case readErr != nil:
		r.abort("the server broke its response off")
	}
	for name, values := range response.Trailer {
		r.w.Header()[http.TrailerPrefix+name] = values
	}
	r.entry.problem = ""
}

type flushingWriter struct{ w http.ResponseWriter }

func (f flushingWriter) Write(p []byte) (n int, err error) {
	if len(p) > 0 {
		if n, err = f.w.Write(p); err != nil {
			return n, err
		}
	}
	return n, http.NewResponseController(f.w).Flush()
}

// upgrade relays a 101 response, and then copies bytes in both directions until they end.
func (r *reply) upgrade(response *http.Response) {
	server, ok := response.Body.(io.ReadWriteCloser)
	if !ok || r.request.Header.Get("Upgrade") == "" || strings.EqualFold(response.Header.Get("Upgrade"), "h2c") {
		r.refuse(refuse(http.StatusBadGateway, "the server switched to a protocol that can't be passed on"))
		return
	}
	r.entry.status = response.StatusCode
	guest, buffered, err := http.NewResponseController(r.w).Hijack()
	if err != nil {
		r.abort("the connection ended during the response")
	}
	fmt.Fprint(buffered, "HTTP/1.1 101 Switching Protocols\r\n")
	_ = response.Header.Write(buffered) // a failure here shows in join
	fmt.Fprint(buffered, "\r\n")
	buffered.Flush()
	r.link.join(withBuffered(guest, buffered.Reader), server, r.entry)
}
