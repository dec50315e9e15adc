package stream

import (
	"io"
	"sync/atomic"
)

// Count returns a reader of r that adds the bytes it reads to total.
func Count(r io.ReadCloser, total *atomic.Int64) io.ReadCloser { return counter{r, total} }

type counter struct {
	io.ReadCloser
	total *atomic.Int64
}

func (c counter) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	c.total.Add(int64(n))
	return n, err
}
