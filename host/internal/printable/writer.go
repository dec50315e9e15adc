package printable

import (
	"io"
	"strings"
	"unicode/utf8"
)

// A Writer is like [Line] for a stream, but keeps tabs and newlines.
// It holds back the start of a character until the rest is written, so the stream should end in a newline.
type Writer struct {
	W       io.Writer
	partial string
}

func (w *Writer) Write(p []byte) (int, error) {
	text := w.partial + string(p)
	w.partial = ""
	for i := max(0, len(text)-utf8.UTFMax+1); i < len(text); i++ {
		if !utf8.FullRuneInString(text[i:]) {
			text, w.partial = text[:i], text[i:]
		}
	}
	var safe strings.Builder
	for end := strings.IndexAny(text, "\t\n"); end >= 0; end = strings.IndexAny(text, "\t\n") {
		safe.WriteString(Line(text[:end]) + text[end:end+1])
		text = text[end+1:]
	}
	if _, err := io.WriteString(w.W, safe.String()+Line(text)); err != nil {
		return 0, err
	}
	return len(p), nil
}
