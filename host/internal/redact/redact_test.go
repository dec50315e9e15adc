package redact

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"html"
	"io"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"
)

func redactorOf(values ...string) *Redactor {
	r := new(Redactor)
	for _, value := range values {
		r.Add(value, "[T]")
	}
	return r
}

func byteByByte(r *Redactor, text string) string {
	redacted, _ := io.ReadAll(r.Reader(iotest.OneByteReader(strings.NewReader(text))))
	return string(redacted)
}

func TestForms(t *testing.T) {
	r := redactorOf(`k+/=y "é😀<%41\`)
	for _, form := range []string{
		`k+/=y "é😀<%41\`,
		`K+/=Y "é😀<%41\`,
		`k\u002B\/\u003dy \"\u00e9\ud83d\ude00\u003c%41\\`,
		`k+/=y "\xc3\xa9\xf0\x9f\x98\x80<%41\\`,
		`k+/=y \"\u00c3\u00a9\u00f0\u009f\u0098\u0080<%41\\`,
		`k%2B%2f%3Dy+%22%C3%A9%F0%9F%98%80%3C%2541%5C`,
		`%6b+/=y%20"é😀<%2541\`,
		`k&#43;&#x2F;=y &quot;&eacute;😀&lt;%41\`,
	} {
		text := "a k " + form + "," + form
		if whole, streamed := r.String(text), byteByByte(r, text); whole != "a k [T],[T]" || streamed != whole {
			t.Errorf("%s became %s, and as a stream %s", text, whole, streamed)
		}
		if got := r.Masking().String(form + "."); got != strings.Repeat("*", len(form))+"." {
			t.Errorf("%s was masked as %s", form, got)
		}
	}
}

func TestBase64(t *testing.T) {
	const value = "s3cret>>>???value"
	for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.RawURLEncoding} {
		for _, before := range []string{"", "u", "u:", "us:"} {
			encoded := encoding.EncodeToString([]byte(before + value + "!"))
			got := redactorOf(value).Masking().String(encoded)
			if hidden := strings.Count(got, "*") * 6; hidden < 8*len(value)-8 {
				t.Errorf("%s became %s", encoded, got)
			}
		}
	}
}

func TestLongestValueWins(t *testing.T) {
	r := redactorOf("s3cret", "s3cret-and-more")
	if got := byteByByte(r, "s3cret-and-more s3cret-and"); got != "[T] [T]-and" {
		t.Errorf("got %q", got)
	}
}

func TestWhatIsHeldTellsNothingOfTheValue(t *testing.T) {
	for piece, held := range map[string]string{"data: s3\n\n": "", "a&b\\\n": "", `{"a":"s3cre"}`: "", "a s3cr": "s3cr", "a s4cr": "s4cr", "a xs3": "xs3", `a s\u00`: `s\u00`} {
		if redacted, rest := redactorOf("s3cret").Append(nil, []byte(piece), false); string(rest) != held || string(redacted)+held != piece {
			t.Errorf("%q gave %q, and held %q", piece, redacted, rest)
		}
	}
}

func TestBrokenStreamDropsWhatIsHeld(t *testing.T) {
	broken := io.MultiReader(strings.NewReader("key s3cre"), iotest.ErrReader(io.ErrUnexpectedEOF))
	if got, err := io.ReadAll(redactorOf("s3cret").Reader(broken)); string(got) != "key " || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %q, %v", got, err)
	}
}

// FuzzRedact checks that it makes no difference how a stream is cut, and that no escaping hides a value.
func FuzzRedact(f *testing.F) {
	f.Add("s3cret", `s3\u0063ret %733cret &#115;3cret s3cre`)
	f.Add(`\%41+ &amp;é`, `\\%41%2B+&amp;amp;\ud83d\u`)
	f.Fuzz(func(t *testing.T, value, text string) {
		r := redactorOf(value)
		if whole, streamed := r.String(text), byteByByte(r, text); whole != streamed {
			t.Errorf("%q is %q as a stream", whole, streamed)
		}
		if masked := r.Masking().String(text); len(masked) != len(text) {
			t.Errorf("%q was masked as %q", text, masked)
		}
		if value == "" || !utf8.ValidString(value) || strings.ContainsFunc(value, func(c rune) bool { return !strconv.IsPrint(c) }) {
			return
		}
		quoted, _ := json.Marshal(value)
		for _, form := range []string{value, string(quoted[1 : len(quoted)-1]), url.QueryEscape(value), url.PathEscape(value), html.EscapeString(value)} {
			if got := r.Masking().String(form); !strings.HasPrefix(got, "*") {
				t.Errorf("%q became %q", form, got)
			}
		}
	})
}

func BenchmarkJSON(b *testing.B) {
	text := bytes.Repeat([]byte(`data: {"type":"content_block_delta","index":0,"delta":{"text":"Some \"words\",\nand more"}}`+"\n\n"), 700)
	r, out := redactorOf("sk-fake-0123456789abcdefghijklmnopqrstuvwxyz"), make([]byte, 0, len(text))
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		r.Append(out, text, false)
	}
}
