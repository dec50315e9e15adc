package mcpserver

import (
	"strings"
	"unicode/utf8"
)

// escapeBinary writes as \xNN each byte that is not valid UTF-8, and each control character other than tab, CR and LF.
// Unlike package printable, it keeps invisible Unicode characters, because an edit must match the text that was read.
func escapeBinary(raw string) string {
	const digits = "0123456789abcdef"
	var text strings.Builder
	for raw != "" {
		r, size := utf8.DecodeRuneInString(raw)
		if r == utf8.RuneError && size == 1 || r == 0x7f || r < ' ' && r != '\t' && r != '\n' && r != '\r' {
			text.Write([]byte{'\\', 'x', digits[raw[0]>>4], digits[raw[0]&15]})
		} else {
			text.WriteString(raw[:size])
		}
		raw = raw[size:]
	}
	return text.String()
}

// headOf returns the first n bytes or fewer of text, which must be UTF-8 and longer than n.
// It cuts at the end of a line if that keeps at least half of n, and otherwise between characters.
func headOf(text string, n int) string {
	if i := strings.LastIndexByte(text[:n], '\n'); i >= n/2 {
		return text[:i+1]
	}
	for !utf8.RuneStart(text[n]) {
		n--
	}
	return text[:n]
}

// tailOf is like headOf, but returns the end of text.
func tailOf(text string, n int) string {
	text = text[len(text)-n:]
	if i := strings.IndexByte(text[:n/2], '\n'); i >= 0 {
		return text[i+1:]
	}
	for !utf8.RuneStart(text[0]) {
		text = text[1:]
	}
	return text
}

func endLine(text string) string {
	if text == "" || strings.HasSuffix(text, "\n") {
		return text
	}
	return text + "\n"
}
