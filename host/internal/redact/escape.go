package redact

import (
	"bytes"
	"html"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	// undecided is returned as a size when more text is needed to decide.
	undecided = -1
	// maxEscape is the size of the longest escape, a pair of surrogates.
	maxEscape = len(`\ud83d\ude00`)
)

// An unescaper decodes the escape at the start of text. The size is zero if there is none, or undecided.
type unescaper func(text []byte) (plain string, size int)

// unescapers lists the kinds of escaping that are recognized. An encoder may escape any character or leave it, so
// a value has too many forms to search for. The text is decoded instead.
var unescapers = []unescaper{unescapeURL, unescapeJSON, unescapeHTML}

func startsEscape(c byte) bool { return c == '%' || c == '+' || c == '\\' || c == '&' }

// match returns how many bytes at the start of text spell value, zero if they don't, or undecided. last means that
// no more text follows.
func match(text []byte, value string, last bool) int {
	plain := 0 // the bytes that read the same under every kind of escaping
	for ; plain < min(len(text), len(value)) && !startsEscape(text[plain]); plain++ {
		if lower(text[plain]) != lower(value[plain]) {
			return 0
		}
	}
	if plain == len(value) {
		return plain
	}
	text, value = text[plain:], value[plain:]
	size := 0
	for i := 0; i < len(unescapers) && size == 0; i++ {
		size = matchEscaped(text, value, unescapers[i], last)
	}
	if size == 0 {
		size = matchEscaped(text, value, func([]byte) (string, int) { return "", 0 }, last)
	}
	if size > 0 {
		return plain + size
	}
	return size
}

// matchEscaped is match for one kind of escaping.
func matchEscaped(text []byte, value string, unescape unescaper, last bool) (matched int) {
	for value != "" {
		if matched == len(text) {
			if last {
				return 0
			}
			return undecided
		}
		plain, size := unescape(text[matched:])
		if size == undecided && !last {
			return undecided
		}
		if size <= 0 || text[matched] == '+' && value[0] == '+' { // only a query has + for a space
			plain, size = string(text[matched:matched+1]), 1
		}
		for i := range len(plain) {
			if i == len(value) || lower(plain[i]) != lower(value[i]) {
				return 0
			}
		}
		matched, value = matched+size, value[len(plain):]
	}
	return matched
}

func lower(c byte) byte {
	if 'A' <= c && c <= 'Z' {
		return c + 'a' - 'A'
	}
	return c
}

// readHex reads prefix and then a hexadecimal number with the given count of digits.
func readHex(text []byte, prefix string, digits int) (number rune, size int) {
	size = len(prefix) + digits
	for i, c := range text[:min(len(text), size)] {
		if i < len(prefix) && c != prefix[i] || i >= len(prefix) && strings.IndexByte("0123456789abcdef", lower(c)) < 0 {
			return 0, 0
		}
	}
	if len(text) < size {
		return 0, undecided
	}
	n, _ := strconv.ParseUint(string(text[len(prefix):size]), 16, 16)
	return rune(n), size
}

func unescapeURL(text []byte) (string, int) {
	if text[0] == '+' {
		return " ", 1
	}
	number, size := readHex(text, "%", 2)
	return string([]byte{byte(number)}), size
}

// unescapeJSON decodes the escapes of JSON, and those of most programming languages' string literals.
func unescapeJSON(text []byte) (string, int) {
	switch {
	case text[0] != '\\':
		return "", 0
	case len(text) == 1:
		return "", undecided
	case strings.IndexByte(`\/"'`, text[1]) >= 0:
		return string(text[1:2]), 2
	case text[1] == 't':
		return "\t", 2
	case text[1] == 'x':
		number, size := readHex(text, `\x`, 2)
		return string([]byte{byte(number)}), size
	}
	first, size := readHex(text, `\u`, 4)
	if size <= 0 || !utf16.IsSurrogate(first) {
		return string(first), size
	}
	second, more := readHex(text[size:], `\u`, 4)
	if more <= 0 {
		return "", more
	}
	return string(utf16.DecodeRune(first, second)), size + more
}

func unescapeHTML(text []byte) (string, int) {
	if text[0] != '&' {
		return "", 0
	}
	text = text[:min(len(text), maxEscape)]
	after := bytes.TrimLeft(text[1:], "#0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ")
	if len(after) == 0 && len(text) < maxEscape {
		return "", undecided
	}
	if len(after) == 0 || after[0] != ';' {
		return "", 0
	}
	entity := text[:len(text)-len(after)+1]
	if plain := html.UnescapeString(string(entity)); utf8.RuneCountInString(plain) == 1 {
		return plain, len(entity)
	}
	return "", 0
}
