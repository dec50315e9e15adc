package printable

import (
	"slices"
	"strings"
	"testing"
)

func TestWriterDoesNotDependOnHowTextIsSplit(t *testing.T) {
	const text, want = "+\té😀\x1b[2J\r\n\u009b\xf0\x9f\n", "+\té😀" + `\x1b[2J\r` + "\n" + `\u009b\xf0\x9f` + "\n"
	for size := 1; size <= len(text); size++ {
		var got strings.Builder
		w := Writer{W: &got}
		for part := range slices.Chunk([]byte(text), size) {
			if n, err := w.Write(part); n != len(part) || err != nil {
				t.Fatalf("wrote %d of %d bytes: %v", n, len(part), err)
			}
		}
		if got.String() != want {
			t.Errorf("in parts of %d bytes, got %q, want %q", size, got.String(), want)
		}
	}
}
