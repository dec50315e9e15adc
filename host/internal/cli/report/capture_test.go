package report

import (
	"bytes"
	"slices"
	"testing"
	"unicode/utf8"
)

func TestCapture(t *testing.T) {
	for _, c := range []struct {
		name   string
		stream []byte
		want   gap
	}{
		{"empty", nil, gap{}},
		{"at the limit", bytes.Repeat([]byte("ab"), keptAtEachEnd), gap{}},
		{"over it", bytes.Repeat([]byte("abc"), keptAtEachEnd), gap{keptAtEachEnd, keptAtEachEnd}},
		{"cut within characters", bytes.Repeat([]byte("€"), keptAtEachEnd), gap{keptAtEachEnd - 1, keptAtEachEnd + 2}},
	} {
		var captured Capture
		for chunk := range slices.Chunk(c.stream, 100_000) {
			_, _ = captured.Write(chunk)
		}
		data, missing := captured.kept()
		want := slices.Concat(c.stream[:c.want.Offset], c.stream[c.want.Offset+c.want.Bytes:])
		if missing != c.want || !bytes.Equal(data, want) || !utf8.Valid(data) {
			t.Errorf("%s: kept %d bytes with the gap %v, want %d with %v", c.name, len(data), missing, len(want), c.want)
		}
	}
}
