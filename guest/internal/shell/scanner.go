//go:build linux

package shell

import "bufio"

// maxPiece limits the bytes that a scanner returns at once. Quoting can make a value four times as long, so a piece
// that was cut to this size is still over maxEntry once it is unquoted.
const maxPiece = 5 * maxEntry

// A scanner splits a report of any size into pieces, in bounded memory. It skips what a piece has beyond maxPiece.
type scanner struct {
	*bufio.Reader
	piece []byte
}

// section returns the text before the next NUL, and whether there was a NUL.
func (s *scanner) section() (text string, found bool) {
	text, end := s.scan(false)
	return text, end == 0
}

// command returns the text before the next newline that is outside quotes, or else the rest of the section.
func (s *scanner) command() (text string, sectionHasMore bool) {
	text, end := s.scan(true)
	return text, end == '\n'
}

// scan returns the next piece and the byte that ended it, which is -1 at the end of the report.
func (s *scanner) scan(stopAtNewline bool) (text string, end int) {
	s.piece = s.piece[:0]
	var quote byte            // '$' inside $'...'
	escaped, dollar := -1, -1 // the indexes in chunk of the bytes that follow the last backslash and the last $
	for {
		if _, err := s.Peek(1); err != nil {
			return string(s.piece), -1
		}
		chunk, _ := s.Peek(s.Buffered())
		for i, c := range chunk {
			switch {
			case c > '\'' && c != '\\':
			case c == 0, c == '\n' && stopAtNewline && quote == 0 && i != escaped:
				s.take(chunk[:i])
				_, _ = s.Discard(1)
				return string(s.piece), int(c)
			case i == escaped:
			case c == '\\' && quote != '\'':
				escaped = i + 1
			case c == '$':
				dollar = i + 1
			case quote == 0 && c == '\'' && i == dollar:
				quote = '$'
			case quote == 0 && (c == '\'' || c == '"'):
				quote = c
			case quote == '$' && c == '\'', c == quote:
				quote = 0
			}
		}
		s.take(chunk)
		escaped, dollar = escaped-len(chunk), dollar-len(chunk)
	}
}

// take consumes buffered bytes, and adds those that fit to the piece.
func (s *scanner) take(buffered []byte) {
	s.piece = append(s.piece, buffered[:min(len(buffered), maxPiece-len(s.piece))]...)
	_, _ = s.Discard(len(buffered))
}
