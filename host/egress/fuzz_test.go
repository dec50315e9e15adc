package egress

import (
	"bufio"
	"bytes"
	"net/http"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host/internal/outbound"
)

// FuzzRequest checks that what passes for the link's server reads as just that on the way out.
func FuzzRequest(f *testing.F) {
	for _, target := range []string{"/a%2fb?c=%zz", "//other.test/{", "*", "https://u@" + api + "/{", "https://other.test/", "x:y"} {
		f.Add([]byte("GET " + target + " HTTP/1.1\r\nHost: " + api + ":443\r\n\r\n"))
	}
	u := &upstream{link: &link{Conn: &outbound.Conn{Host: api, Port: 443, Protocol: outbound.ProtocolHTTPS}}}
	f.Fuzz(func(t *testing.T, raw []byte) {
		in, err := http.ReadRequest(bufio.NewReader(bytes.NewReader(raw)))
		if err != nil {
			return
		}
		if in.URL, err = u.check(in); err != nil {
			return
		}
		in.Body, in.ContentLength, in.TransferEncoding, in.Trailer = nil, 0, nil, nil
		var wire bytes.Buffer
		if must(u.prepare(in)).Write(&wire) != nil {
			return
		}
		reader := bufio.NewReader(&wire)
		out, err := http.ReadRequest(reader)
		if err != nil || reader.Buffered() > 0 || out.URL.Host != "" || !strings.HasPrefix(strings.ToLower(out.Host), api) || out.Method != in.Method {
			t.Fatalf("%q went out as %+v, %v", raw, out, err)
		}
		if strings.HasPrefix(in.RequestURI, "/") && !strings.HasPrefix(in.RequestURI, "//") && out.RequestURI != in.RequestURI {
			t.Errorf("%q became %q", in.RequestURI, out.RequestURI)
		}
	})
}
