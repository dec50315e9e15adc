// Package stream turns a compressed blob into a checked stream of its content,
// with reading, decompressing and hashing running side by side.
package stream

import (
	"context"
	"io"
)

const (
	chunkSize = 256 << 10
	chunks    = 8
)

// An aheadReader returns data that a goroutine has read in advance.
type aheadReader struct {
	ctx          context.Context
	filled, free chan []byte
	err          error // why filled was closed

	chunk, unread []byte
}

// readAhead starts a goroutine that reads source until source or ctx ends. The goroutine then closes source.
func readAhead(ctx context.Context, source io.ReadCloser) io.Reader {
	a := &aheadReader{ctx: ctx, filled: make(chan []byte, chunks), free: make(chan []byte, chunks)}
	for range chunks {
		a.free <- nil // allocated on first use, as most layers are tiny
	}
	go func() {
		defer close(a.filled)
		defer source.Close()
		for a.err == nil {
			select {
			case chunk := <-a.free:
				a.err = a.fill(chunk, source)
			case <-ctx.Done():
				a.err = ctx.Err()
			}
		}
	}()
	return a
}

// fill reads one chunk and queues it. It waits for the chunk to be full only while the reader has other chunks to
// work on.
func (a *aheadReader) fill(chunk []byte, source io.Reader) (err error) {
	if chunk == nil {
		chunk = make([]byte, chunkSize)
	}
	size := 0
	for err == nil && size < chunkSize && (size == 0 || len(a.filled) > 0) {
		var n int
		n, err = source.Read(chunk[size:chunkSize])
		size += n
	}
	a.filled <- chunk[:size]
	return err
}

func (a *aheadReader) Read(p []byte) (int, error) {
	for len(a.unread) == 0 {
		if a.chunk != nil {
			a.free <- a.chunk
			a.chunk = nil
		}
		if err := a.ctx.Err(); err != nil {
			return 0, err
		}
		select {
		case chunk, ok := <-a.filled:
			if !ok {
				return 0, a.err
			}
			a.chunk, a.unread = chunk, chunk
		case <-a.ctx.Done():
		}
	}
	n := copy(p, a.unread)
	a.unread = a.unread[n:]
	return n, nil
}
