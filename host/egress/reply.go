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

// A reply is the way back to the guest for one request.
type reply struct {
	link    *link
	w       http.ResponseWriter
	request *http.Request
	entry   *entry

	mu    sync.Mutex
	final bool // no more 1xx responses may be written
}

// interim passes on a 1xx response. The server itself says 100 Continue, when the body is first read.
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

// writeHeader sends exactly these headers, but for those that HTTP/2 forbids.
func (r *reply) writeHeader(status int, from http.Header) {
	header := r.w.Header()
	header["Date"], header["Content-Type"] = nil, nil // or the server would make them up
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

// refuse answers in the gateway's own name.
func (r *reply) refuse(why *refusal) {
	if r.request.Context().Err() != nil {
		r.abort("the connection ended before the response")
	}
	r.entry.status, r.entry.problem = why.status, "refused: "+why.reason
	if r.request.ProtoMajor == 1 {
		r.w.Header().Set("Connection", "close") // the body may be unread
	}
	http.Error(r.w, why.Error(), why.status)
}

// abort breaks the response off, so that the guest can't take a part for the whole. It does not return.
func (r *reply) abort(why string) {
	r.entry.problem = "aborted: " + why
	if !r.request.ProtoAtLeast(1, 1) { // a body without a length ends with its connection
		splice.Reset(r.link.Stream)
	}
	panic(http.ErrAbortHandler)
}

// relay passes on a response, each piece as it comes.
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
	if response.ContentLength != 0 { // else the headers end the stream, as gRPC needs of an early error
		_, _ = body.Write(nil) // if this fails, so does the next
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

// upgrade passes on a 101 response, and then the bytes of both sides, until they end.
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
	r.link.join(resume(guest, buffered.Reader), server, r.entry)
}
