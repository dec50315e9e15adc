package cli

import (
	"slices"
	"unicode/utf8"
)

// keptAtEachEnd is how much of a long stream's head, and of its tail, a capture keeps.
const keptAtEachEnd = 4 << 20

// A capture collects a stream in bounded memory.
type capture struct {
	head, tail []byte
	total      int64
}

// A gap is the part of a stream that was not kept.
type gap struct {
	Offset int64 `json:"offset"`
	Bytes  int64 `json:"bytes"`
}

func (c *capture) Write(data []byte) (int, error) {
	room := min(len(data), keptAtEachEnd-len(c.head))
	c.head = append(c.head, data[:room]...)
	c.tail = append(c.tail, data[room:]...)
	c.tail = c.tail[max(0, len(c.tail)-keptAtEachEnd):]
	c.total += int64(len(data))
	return len(data), nil
}

// kept returns the stream without its gap, if it has one. The gap splits no character, so text stays text.
func (c *capture) kept() ([]byte, gap) {
	head, tail := c.head, c.tail
	if int64(len(head)+len(tail)) == c.total {
		return slices.Concat(head, tail), gap{}
	}
	for range utf8.UTFMax - 1 {
		if r, size := utf8.DecodeLastRune(head); r == utf8.RuneError && size == 1 {
			head = head[:len(head)-1]
		}
		if !utf8.RuneStart(tail[0]) {
			tail = tail[1:]
		}
	}
	return slices.Concat(head, tail), gap{Offset: int64(len(head)), Bytes: c.total - int64(len(head)+len(tail))}
}
