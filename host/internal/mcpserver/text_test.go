package mcpserver

import (
	"bufio"
	"fmt"
	"image"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

func FuzzEnds(f *testing.F) {
	for _, seed := range []string{"plain\nlines\nof text\n", "日本語🙂日本語🙂é", "\xff\xe6\x97\x00\x1b[0m\r\n\t"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		text := escapeBinary(raw)
		if !utf8.ValidString(text) || strings.ContainsAny(text, "\x00\x1b") || strings.Count(text, "\n") != strings.Count(raw, "\n") {
			t.Fatalf("%q reads as %q", raw, text)
		}
		for n := 8; n < min(len(text), 64); n++ {
			head, tail := headOf(text, n), tailOf(text, n)
			if !strings.HasPrefix(text, head) || !strings.HasSuffix(text, tail) || !utf8.ValidString(head+" "+tail) ||
				max(len(head), len(tail)) > n || min(len(head), len(tail)) < n/2 {
				t.Fatalf("the ends of %q, of %d bytes, are %q and %q", text, n, head, tail)
			}
		}
	})
}

func TestOutputIsBounded(t *testing.T) {
	const chunk = 100_000 // not a multiple of 3, so writes split characters
	for _, size := range []int{keptEnd + 1, 2*keptEnd - 1, 9 * keptEnd} {
		all := strings.Repeat("語", size/3)
		var output headTail
		for rest := all; rest != ""; rest = rest[min(chunk, len(rest)):] {
			fmt.Fprint(&output, rest[:min(chunk, len(rest))])
		}
		want := all + "\n"
		if lost := len(all) - 2*keptEnd; lost > 0 {
			whole := all[:keptEnd-2]
			want = fmt.Sprintf("%s\\xe8\\xaa\n[%d bytes are not kept here; to keep them all, send the output to a file]\n\\xaa\\x9e%[1]s\n", whole, lost)
		}
		if got, held := output.text(), cap(output.head)+cap(output.tail); got != want || held > 4*keptEnd {
			t.Errorf("of %d bytes, it holds %d and gives %d, want %d", len(all), held, len(got), len(want))
		}
	}
}

func TestPage(t *testing.T) {
	cut := func(length int) string {
		return fmt.Sprintf("     1\t%s[cut: the line has %d bytes; see the rest with bash]\n", strings.Repeat("x", maxLine), length)
	}
	for _, c := range []struct {
		file         string
		first, count int
		want         string
	}{
		{"a\r\n\n\xe9", 1, 3, "     1\ta\n     2\t\n     3\t\\xe9\n"},
		{"a\nb\nc\n", 2, 1, "     2\tb\n[there is more; go on with start_line 3]"},
		{"a\nb\n", 3, 1, "start_line is 3, but the file ends with line 2"},
		{strings.Repeat("x", 8192), 1, 9, cut(8192)},
		{strings.Repeat("x", 99_999) + "\nb", 1, 9, cut(99_999) + "     2\tb\n"},
		{strings.Repeat("ab\n", 9000), 1, 9000, "  4000\tab\n[there is more; go on with start_line 4001]"},
	} {
		got, err := page(bufio.NewReader(strings.NewReader(c.file)), c.first, c.count)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasSuffix(got, c.want) {
			t.Errorf("%.20q from line %d ends in %q, want %q", c.file, c.first, got[max(0, len(got)-80):], c.want)
		}
	}
}

func TestLargeImages(t *testing.T) {
	noise := image.NewRGBA(image.Rect(0, 0, 1280, 800))
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise.Pix)
	result, err := scaledImageResult(noise)
	if err != nil {
		t.Fatal(err)
	}
	shown := result.Content[1].(*mcp.ImageContent)
	if shown.MIMEType != "image/jpeg" || len(shown.Data) > maxImageBytes {
		t.Errorf("a noisy screen is %d bytes of %s", len(shown.Data), shown.MIMEType)
	}
	padded := strings.NewReader(string(shown.Data) + strings.Repeat(" ", maxImageBytes))
	if _, err := (&server{decoding: make(semaphore, 1)}).readImage(t.Context(), padded, "/large.jpg"); err == nil || !strings.Contains(err.Error(), "smaller copy") {
		t.Errorf("a large image gives %v", err)
	}
}
