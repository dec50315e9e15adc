package report

import (
	"slices"
	"unicode/utf8"
)

// keptAtEachEnd is how many bytes a Capture keeps from the start of a stream, and how many from the end.
const keptAtEachEnd = 4 << 20

// A Capture is a writer that keeps the start and the end of a stream, so that its memory is bounded.
type Capture struct {
	head, tail []byte
	total      int64
}

// A gap is the part of a stream that was not kept.
type gap struct {
	Offset int64 `json:"offset"`
	Bytes  int64 `json:"bytes"`
}

func (c *Capture) Write(data []byte) (int, error) {
	n := min(len(data), keptAtEachEnd-len(c.head))
	c.head = append(c.head, data[:n]...)
	c.tail = append(c.tail, data[n:]...)
	c.tail = c.tail[max(0, len(c.tail)-keptAtEachEnd):]
	c.total += int64(len(data))
	return len(data), nil
}

// kept returns the bytes that were kept, and the gap between the head and the tail, which is zero if nothing is missing.
// The gap is widened to whole UTF-8 characters, so valid text stays valid.
func (c *Capture) kept() ([]byte, gap) {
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
