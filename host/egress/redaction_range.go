package egress

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
)

// A byteRange is a parsed Content-Range header.
type byteRange struct {
	first, last int64
	size        string // a number or *
}

func parseContentRange(text string) (part byteRange, ok bool) {
	_, err := fmt.Sscanf(text, "bytes %d-%d/%s", &part.first, &part.last, &part.size)
	return part, err == nil && 0 <= part.first && part.first <= part.last && part.last < 1<<62
}

func (p byteRange) String() string { return fmt.Sprintf("bytes %d-%d/%s", p.first, p.last, p.size) }

// refetchRange repeats a request that the server answered with a range of a text. Otherwise a guest could read a
// secret a few bytes at a time. It requests a range wide enough to hold any secret that overlaps the original
// range, masks the secrets, and trims off the extra bytes. If the guest asked for several ranges, it requests the
// whole text. The body of the response is already redacted only if its status is 206.
func (x redactingTransport) refetchRange(r *http.Request, contentRange string) (*http.Response, error) {
	unreadable := refuse(http.StatusBadGateway, "the server sent a part of a text, in which a secret can't be found; ask for all of it")
	if r.Method != http.MethodGet || r.Body != nil && r.Body != http.NoBody {
		return nil, unreadable
	}
	r = r.Clone(r.Context())
	r.Header.Del("Range")
	r.Header.Del("X-Ms-Range") // Azure's servers would prefer this to Range
	wanted, single := parseContentRange(contentRange)
	margin := int64(x.redactor.MaxMatch())
	first, last := max(0, wanted.first-margin), wanted.last+margin
	if single {
		r.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", first, last))
	}
	response, err := x.next.RoundTrip(r)
	if err != nil || response.StatusCode != http.StatusPartialContent {
		return response, err
	}
	got, ok := parseContentRange(response.Header.Get("Content-Range"))
	reachesEnd := got.last >= last || got.size == strconv.FormatInt(got.last+1, 10)
	if !single || !ok || got.first != first || got.last < wanted.last || !reachesEnd || contentEncoding(response) != "" {
		response.Body.Close()
		return nil, unreadable
	}
	body := x.redactor.Masking().Reader(response.Body)
	if _, err := io.CopyN(io.Discard, body, wanted.first-first); err != nil {
		response.Body.Close()
		return nil, err
	}
	wanted.size = got.size
	response.ContentLength = wanted.last - wanted.first + 1
	response.Body = struct {
		io.Reader
		io.Closer
	}{io.LimitReader(body, response.ContentLength), response.Body}
	response.Header.Set("Content-Range", wanted.String())
	response.Header.Set("Content-Length", strconv.FormatInt(response.ContentLength, 10))
	for _, name := range []string{"Content-Md5", "Content-Digest"} { // these describe the wider range
		response.Header.Del(name)
	}
	return response, nil
}
