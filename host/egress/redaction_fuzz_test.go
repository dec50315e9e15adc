package egress

import (
	"bytes"
	"io"
	"testing"

	"github.com/waxvm/waxvm/host/internal/redact"
)

// FuzzWebSocket checks that what comes out is whole frames, and that no message among them has the value.
func FuzzWebSocket(f *testing.F) {
	f.Add([]byte("\x01\x02s3\x89\x00\x80\x7e\x00\x04cret\x82\x7f\xff\xff\xff\xff\xff\xff\xff\xff"))
	redactor := new(redact.Redactor)
	redactor.Add("s3cret", token("a"))
	f.Fuzz(func(t *testing.T, frames []byte) {
		server := struct {
			io.Reader
			io.WriteCloser
		}{Reader: bytes.NewReader(frames)}
		out, _ := io.ReadAll(newRedactedWebSocket(server, redactor))
		var message []byte
		for rest := bytes.NewBuffer(out); rest.Len() > 0; {
			first, size, err := readFrameHeader(rest)
			if err != nil || size > uint64(rest.Len()) {
				t.Fatalf("%q became %q: %v", frames, out, err)
			}
			payload := rest.Next(int(size))
			if first&frameControl == 0 {
				if first&frameOpcode != opcodeContinuation {
					message = nil
				}
				message = append(message, payload...)
			}
			if bytes.Contains(payload, []byte("s3cret")) || bytes.Contains(message, []byte("s3cret")) {
				t.Fatalf("%q became %q", frames, out)
			}
		}
	})
}

func FuzzContentRange(f *testing.F) {
	for _, seed := range []string{"bytes 0-9/10", "bytes 5-4/*", "bytes */10", "bytes -1-9223372036854775807/1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		part, ok := parseContentRange(text)
		if again, _ := parseContentRange(part.String()); ok && (again != part || part.first < 0 || part.last-part.first+1 < 1) {
			t.Errorf("%q gives %v, and then %v", text, part, again)
		}
	})
}
