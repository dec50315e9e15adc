// Package redact finds secret values in text and in streams, and replaces them. It also finds values that have
// been escaped or encoded in the usual ways.
package redact

import (
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"slices"
	"strings"
)

// A Redactor replaces a set of values. It ignores the case of ASCII letters. Its zero value replaces nothing.
// After the last Add, it is safe for concurrent use.
type Redactor struct {
	patterns []pattern
	starts   [256]bool // the bytes with which a match can start
	inside   [256]bool // the bytes that occur in any pattern
	masking  bool
}

type pattern struct{ find, replacement string }

// Add makes r replace value with replacement, both as plain text and at any position within base64. If several
// values match at one position, the longest is replaced.
func (r *Redactor) Add(value, replacement string) {
	r.AddExact(value, replacement)
	r.AddExact(asLatin1(value), replacement)
	for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
		for offset := range 3 {
			r.AddExact(encodedAt(encoding, offset, value), encodedAt(encoding, offset, replacement))
		}
	}
}

// AddExact is like Add, but ignores base64 and Latin-1. It still matches escaped characters.
func (r *Redactor) AddExact(value, replacement string) {
	if value == "" || slices.ContainsFunc(r.patterns, func(p pattern) bool { return p.find == value }) {
		return
	}
	r.patterns = append(r.patterns, pattern{value, replacement})
	slices.SortStableFunc(r.patterns, func(a, b pattern) int { return len(b.find) - len(a.find) })
	for _, c := range []byte(value) {
		r.inside[c] = true
	}
	for c := range r.starts {
		r.starts[c] = r.starts[c] || lower(byte(c)) == lower(value[0]) || startsEscape(byte(c))
	}
}

// asLatin1 returns text as it is quoted by a server that decodes headers as Latin-1.
func asLatin1(text string) string {
	var runes strings.Builder
	for _, c := range []byte(text) {
		runes.WriteRune(rune(c))
	}
	return runes.String()
}

// encodedAt returns the base64 characters that depend on text alone, when offset bytes come before it.
func encodedAt(encoding *base64.Encoding, offset int, text string) string {
	encoded := encoding.EncodeToString(append(make([]byte, offset), text...))
	first, end := (8*offset+5)/6, 8*(offset+len(text))/6
	return encoded[min(first, end):end]
}

// Masking returns a redactor that overwrites the same values with asterisks, and so changes no length or offset.
func (r *Redactor) Masking() *Redactor {
	masking := *r
	masking.masking = true
	return &masking
}

// MaxMatch is the most bytes that one match can span.
func (r *Redactor) MaxMatch() int {
	if len(r.patterns) == 0 {
		return 0
	}
	return len(r.patterns[0].find) * maxEscape
}

// String redacts a whole text.
func (r *Redactor) String(text string) string {
	redacted, _ := r.Append(nil, []byte(text), true)
	return string(redacted)
}

// Append redacts a piece of a stream, and appends it to dst. Unless last is set, it holds back the piece's
// unfinished last word and returns it as rest. The caller must put rest before the next piece.
func (r *Redactor) Append(dst, piece []byte, last bool) (redacted, rest []byte) {
	copied, end := 0, len(piece)
	if !last {
		end = r.lastWord(piece)
	}
	for i := 0; i < end; i++ {
		if !r.starts[piece[i]] {
			continue
		}
		switch size, replacement := r.matchAt(piece[i:], last); {
		case size == undecided:
			return append(dst, piece[copied:i]...), piece[i:]
		case size > 0:
			if r.masking {
				replacement = strings.Repeat("*", size)
			}
			dst = append(append(dst, piece[copied:i]...), replacement...)
			copied, i = i+size, i+size-1
		}
	}
	end = max(end, copied)
	return append(dst, piece[copied:end]...), piece[end:]
}

// separators are the bytes that end a word, unless a value contains them. None of them occurs inside an escape.
const separators = "\x00\t\n\r \"',<>[]{}"

// lastWord returns the offset from which a piece is held back. The offset must not depend on whether the text
// looks like the start of a value. Otherwise a guest that can choose a response's text could learn the value a
// byte at a time.
func (r *Redactor) lastWord(piece []byte) int {
	start, limit := len(piece), max(len(piece)-r.MaxMatch(), 0)
	for start > limit && (r.inside[piece[start-1]] || strings.IndexByte(separators, piece[start-1]) < 0) {
		start--
	}
	return start
}

// matchAt returns the size of the value at the start of text, zero if there is none, or undecided.
func (r *Redactor) matchAt(text []byte, last bool) (size int, replacement string) {
	for _, p := range r.patterns {
		if size := match(text, p.find, last); size != 0 {
			return size, p.replacement
		}
	}
	return 0, ""
}

// Reader redacts a stream. It holds back only an unfinished word, so the end of a line is never delayed.
// If the stream fails, that word is dropped.
func (r *Redactor) Reader(from io.Reader) io.Reader { return &reader{redactor: r, from: from} }

type reader struct {
	redactor *Redactor
	from     io.Reader
	held     []byte
	ready    bytes.Buffer
	err      error
}

func (r *reader) Read(p []byte) (int, error) {
	for r.ready.Len() == 0 && r.err == nil && len(p) > 0 {
		var n int
		n, r.err = r.from.Read(p)
		r.held = append(r.held, p[:n]...)
		redacted, rest := r.redactor.Append(r.ready.AvailableBuffer(), r.held, errors.Is(r.err, io.EOF))
		r.ready.Write(redacted)
		r.held = append(r.held[:0], rest...)
	}
	if r.ready.Len() > 0 {
		return r.ready.Read(p)
	}
	return 0, r.err
}
