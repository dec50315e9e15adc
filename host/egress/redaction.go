package egress

import (
	"compress/gzip"
	"compress/zlib"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"regexp"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/waxvm/waxvm/host/internal/redact"
)

// A redactingTransport sends a request that carries secrets. It removes their values from the response, because a
// server may quote what it was sent.
type redactingTransport struct {
	next     http.RoundTripper
	redactor *redact.Redactor
}

func (x redactingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	requestReadableResponse(r)
	r = r.WithContext(x.withInterim(r.Context()))
	response, err := x.next.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	masked := false
	if response.StatusCode == http.StatusPartialContent && hasText(r, response) {
		response.Body.Close()
		if response, err = x.refetchRange(r, response.Header.Get("Content-Range")); err != nil {
			return nil, err
		}
		masked = response.StatusCode == http.StatusPartialContent
	}
	if err := redactResponse(x.redactor, response, !masked && hasText(r, response)); err != nil {
		response.Body.Close()
		return nil, err
	}
	return response, nil
}

// requestReadableResponse changes a request so that the guest can't ask for an encoding in which the gateway would
// miss a secret.
func requestReadableResponse(r *http.Request) {
	r.Header.Del("Accept-Charset")
	r.Header.Del("Sec-Websocket-Extensions")
	if r.Header["Accept-Encoding"] == nil {
		return
	}
	// A range of a compressed body can't be decompressed. The compressed length in a reply to HEAD would leak
	// information about a secret in the body.
	if httpguts.HeaderValuesContainsToken(r.Header["Accept-Encoding"], "gzip") && r.Header["Range"] == nil && r.Method != http.MethodHead {
		r.Header.Set("Accept-Encoding", "gzip")
	} else {
		r.Header.Set("Accept-Encoding", "identity")
	}
}

// withInterim returns a context that redacts each 1xx response. This happens before the response is relayed,
// because the trace that was added last is called first.
func (x redactingTransport) withInterim(ctx context.Context) context.Context {
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{Got1xxResponse: func(_ int, header textproto.MIMEHeader) error {
		redactHeader(x.redactor, http.Header(header))
		return nil
	}})
}

// redactResponse redacts a response's status line, header and trailers in place. If withBody is set, it redacts
// the body too.
func redactResponse(redactor *redact.Redactor, response *http.Response, withBody bool) error {
	defer func() { // this comes last, because the original header says how to read the body
		response.Status = redactor.String(response.Status)
		redactHeader(redactor, response.Header)
		redactHeader(redactor, response.Trailer)
	}()
	if response.StatusCode == http.StatusSwitchingProtocols {
		return redactWebSocket(redactor, response)
	}
	var body io.Reader = response.Body
	if withBody {
		plain, err := decompress(response)
		if err != nil {
			return err
		}
		body = redactor.Reader(plain)
		response.ContentLength = -1
		response.Header.Del("Content-Length")
	}
	response.Body = &redactedBody{Reader: body, Closer: response.Body, redactor: redactor, response: response}
	return nil
}

// redactHeader redacts each field's values. It deletes a field whose name contains a secret.
func redactHeader(redactor *redact.Redactor, header http.Header) {
	for name, values := range header {
		if redactor.String(name) != name {
			delete(header, name)
		}
		for i, value := range values {
			values[i] = redactor.String(value)
		}
	}
}

// A redactedBody redacts its response's trailers, which arrive at the end of the body.
type redactedBody struct {
	io.Reader
	io.Closer
	redactor *redact.Redactor
	response *http.Response
}

func (b *redactedBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err == io.EOF {
		redactHeader(b.redactor, b.response.Trailer)
	}
	return n, err
}

var textualType = regexp.MustCompile(`(?i)^$|^(text|message|multipart)/|charset=|` +
	`(json|jsonl|jsonlines|[/+-]xml|script|yaml|toml|csv|graphql|urlencoded)\b`)

// hasText reports whether a response has a body that could quote the request: text, or an error of any type. Other
// bodies are downloads and binary streams. Those are not redacted, because their lengths must not change and their
// bytes must not be delayed.
func hasText(r *http.Request, response *http.Response) bool {
	status := response.StatusCode
	if r.Method == http.MethodHead || response.ContentLength == 0 || status == http.StatusNoContent || status == http.StatusNotModified {
		return false
	}
	return status >= http.StatusMultipleChoices || textualType.MatchString(response.Header.Get("Content-Type"))
}

// describesEncoded matches the headers that describe a compressed body, and are wrong once it is decompressed.
var describesEncoded = regexp.MustCompile(`^(Content-(Encoding|Md5|Digest)|(Repr-)?Digest|X-Goog-Hash|X-Amz-Checksum-.*)$`)

// decompress returns a response's plain body, and updates its header to match.
func decompress(response *http.Response) (io.Reader, error) {
	body := &decompressor{from: response.Body}
	switch contentEncoding(response) {
	case "":
		return response.Body, nil
	case "gzip", "x-gzip":
		body.open = func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) }
	case "deflate":
		body.open = func(r io.Reader) (io.Reader, error) { return zlib.NewReader(r) }
	default:
		return nil, refuse(http.StatusBadGateway, "the server used a Content-Encoding that was not asked for, in which a secret can't be found")
	}
	maps.DeleteFunc(response.Header, func(name string, _ []string) bool { return describesEncoded.MatchString(name) })
	return body, nil
}

// contentEncoding returns a body's encoding, or "" if it is not compressed.
func contentEncoding(response *http.Response) string {
	if encoding := strings.ToLower(strings.Join(response.Header["Content-Encoding"], ",")); encoding != "identity" {
		return encoding
	}
	return ""
}

// A decompressor opens its stream at the first Read, so that the response's header need not wait for the body.
type decompressor struct {
	from  io.Reader
	open  func(io.Reader) (io.Reader, error)
	plain io.Reader
}

func (d *decompressor) Read(p []byte) (int, error) {
	if d.plain == nil {
		plain, err := d.open(d.from)
		if err != nil {
			return 0, err
		}
		d.plain = plain
	}
	n, err := d.plain.Read(p)
	if errors.Is(err, io.EOF) {
		if _, err := io.Copy(io.Discard, d.from); err != nil { // the trailers arrive only at EOF
			return n, err
		}
	}
	return n, err
}
