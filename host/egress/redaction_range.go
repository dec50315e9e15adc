package egress

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
)

// A byteRange is what a Content-Range header says.
type byteRange struct {
	first, last int64
	size        string // a number or *
}

func parseContentRange(text string) (part byteRange, ok bool) {
	_, err := fmt.Sscanf(text, "bytes %d-%d/%s", &part.first, &part.last, &part.size)
	return part, err == nil && 0 <= part.first && part.first <= part.last && part.last < 1<<62
}

func (p byteRange) String() string { return fmt.Sprintf("bytes %d-%d/%s", p.first, p.last, p.size) }

// fetchPart asks again for the part of a text that a server has just offered, since a guest could read a value
// a few bytes at a time. It asks for enough on each side to see any value that the part cuts, masks the values, and
// trims the rest off. For several ranges it asks for the whole text. Only a 206 that it returns has been redacted.
func (x redaction) fetchPart(r *http.Request, contentRange string) (*http.Response, error) {
	unreadable := refuse(http.StatusBadGateway, "the server sent a part of a text, in which a secret can't be found; ask for all of it")
	if r.Method != http.MethodGet || r.Body != nil && r.Body != http.NoBody {
		return nil, unreadable
	}
	r = r.Clone(r.Context())
	r.Header.Del("Range")
	r.Header.Del("X-Ms-Range") // Azure's, which it would prefer
	wanted, single := parseContentRange(contentRange)
	reach := int64(x.redactor.Reach())
	first, last := max(0, wanted.first-reach), wanted.last+reach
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
	wanted.size, response.ContentLength = got.size, wanted.last-wanted.first+1
	response.Body = struct {
		io.Reader
		io.Closer
	}{io.LimitReader(body, response.ContentLength), response.Body}
	response.Header.Set("Content-Range", wanted.String())
	response.Header.Set("Content-Length", strconv.FormatInt(response.ContentLength, 10))
	for _, name := range []string{"Content-Md5", "Content-Digest"} { // they are of the wider part
		response.Header.Del(name)
	}
	return response, nil
}
