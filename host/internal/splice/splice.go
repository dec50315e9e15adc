// Package splice joins two connections, so that each peer sees the other's half-close, close and reset.
package splice

import (
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// drainTimeout is how long Join keeps reading from a peer after that peer has stopped accepting writes.
	drainTimeout = 10 * time.Second
	// writeGrace is how long a read that meets EOF waits for a concurrent write, which may be about to report a reset.
	writeGrace = time.Second
)

// An end is one of the two connections of a Join.
type end struct {
	io.ReadWriteCloser
	writing chan struct{} // a lock that is held during a write
	reset   atomic.Bool   // a write has failed with ECONNRESET
}

func newEnd(conn io.ReadWriteCloser) *end {
	return &end{ReadWriteCloser: conn, writing: make(chan struct{}, 1)}
}

func (e *end) Write(p []byte) (int, error) {
	e.writing <- struct{}{}
	defer func() { <-e.writing }()
	n, err := e.ReadWriteCloser.Write(p)
	if errors.Is(err, syscall.ECONNRESET) {
		e.reset.Store(true)
	}
	return n, err
}

// Read returns ECONNRESET instead of EOF if the connection was reset.
// A socket reports a reset only once, so if a write receives the error, a read sees only EOF.
func (e *end) Read(p []byte) (int, error) {
	n, err := e.ReadWriteCloser.Read(p)
	if !errors.Is(err, io.EOF) {
		return n, err
	}
	select {
	case e.writing <- struct{}{}:
		<-e.writing
	case <-time.After(writeGrace):
	}
	if e.reset.Load() {
		return n, syscall.ECONNRESET
	}
	return n, io.EOF
}

// Join copies in both directions until both have ended, and then closes a and b. It counts the bytes from each side.
// If one connection breaks, Join resets the other, so that its peer can't mistake partial data for all of it.
// It returns the connection that broke, or nil.
func Join(a, b io.ReadWriteCloser, fromA, fromB *atomic.Int64) (broken io.ReadWriteCloser) {
	var firstBroken atomic.Pointer[end]
	abort := sync.OnceFunc(func() {
		Reset(a)
		Reset(b)
	})
	deadline := time.AfterFunc(drainTimeout, abort)
	deadline.Stop()
	defer deadline.Stop()
	relay := func(dst, src *end, count *atomic.Int64) {
		readErr, writeErr := Copy(dst, src, count)
		switch {
		case readErr != nil:
			firstBroken.CompareAndSwap(nil, src)
			abort()
		case writeErr != nil:
			firstBroken.CompareAndSwap(nil, dst)
			deadline.Reset(drainTimeout)
		default:
			// If the half-close fails, the peer is gone. The opposite relay finds out whether that was a reset.
			if err := CloseWrite(dst.ReadWriteCloser); err != nil {
				deadline.Reset(drainTimeout)
			}
		}
	}
	endA, endB := newEnd(a), newEnd(b)
	var other sync.WaitGroup
	other.Go(func() { relay(endB, endA, fromA) })
	relay(endA, endB, fromB)
	other.Wait()
	if e := firstBroken.Load(); e != nil {
		abort()
		return e.ReadWriteCloser
	}
	a.Close()
	b.Close()
	return nil
}

type buffer [64 << 10]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// Copy is like [io.Copy], but updates count as it goes, and reports which side failed.
func Copy(dst io.Writer, src io.Reader, count *atomic.Int64) (readErr, writeErr error) {
	buf := buffers.Get().(*buffer)
	for {
		n, err := src.Read(buf[:])
		if n > 0 {
			if _, err := dst.Write(buf[:n]); err != nil {
				return nil, err // buf is not reused, because an HTTP/2 writer may still be reading it
			}
			count.Add(int64(n))
		}
		if err != nil {
			buffers.Put(buf)
			if err == io.EOF {
				err = nil
			}
			return err, nil
		}
	}
}

// CloseWrite closes the sending side of a connection. If the connection has no half-close, it is closed entirely.
func CloseWrite(conn io.Closer) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return conn.Close()
}

// Reset closes a connection so that its peer sees an error, if the connection has SetLinger.
// It unwraps a connection that has a NetConn method, such as a tls.Conn.
func Reset(conn io.Closer) {
	switch conn := conn.(type) {
	case interface{ SetLinger(int) error }:
		_ = conn.SetLinger(0) // fails only if it is closed already
	case interface{ NetConn() net.Conn }:
		Reset(conn.NetConn()) // before Close, which would make TLS announce an orderly end
	}
	conn.Close()
}
