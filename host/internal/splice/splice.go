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
	// drainTimeout is how long a peer that no longer takes bytes has to deliver those that it had sent.
	drainTimeout = 10 * time.Second
	// writeGrace is how long the end of a peer's bytes waits for a write to that peer, which may be about to fail.
	writeGrace = time.Second
)

// An end is one of the two connections that Join has.
type end struct {
	io.ReadWriteCloser
	writing chan struct{} // held during a write
	reset   atomic.Bool   // a write has failed with ECONNRESET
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

// Read never takes a reset for the end. A socket reports a reset only once, so if a write gets it, a read gets EOF.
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

// Join copies both ways until both have ended, counting the bytes from each side, and closes the two.
// If one of them breaks, Join resets the other, so that its peer can't take a part for the whole.
// It returns the one that broke, or nil.
func Join(a, b io.ReadWriteCloser, fromA, fromB *atomic.Int64) (broken io.ReadWriteCloser) {
	var first atomic.Pointer[end]
	abort := sync.OnceFunc(func() {
		Reset(a)
		Reset(b)
	})
	deadline := time.AfterFunc(drainTimeout, abort)
	deadline.Stop()
	defer deadline.Stop()
	relay := func(dst, src *end, count *atomic.Int64) {
		switch readErr, writeErr := Copy(dst, src, count); {
		case readErr != nil:
			first.CompareAndSwap(nil, src)
			abort()
		case writeErr != nil:
			first.CompareAndSwap(nil, dst)
			deadline.Reset(drainTimeout)
		case CloseWrite(dst.ReadWriteCloser) != nil: // its peer has gone, and the other relay finds out how
			deadline.Reset(drainTimeout)
		}
	}
	endA, endB := &end{ReadWriteCloser: a, writing: make(chan struct{}, 1)}, &end{ReadWriteCloser: b, writing: make(chan struct{}, 1)}
	var other sync.WaitGroup
	other.Go(func() { relay(endB, endA, fromA) })
	relay(endA, endB, fromB)
	other.Wait()
	if e := first.Load(); e != nil {
		abort()
		return e.ReadWriteCloser
	}
	a.Close()
	b.Close()
	return nil
}

type buffer [64 << 10]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// Copy is io.Copy, but counts as it goes and tells which side failed.
func Copy(dst io.Writer, src io.Reader, count *atomic.Int64) (readErr, writeErr error) {
	buf := buffers.Get().(*buffer)
	for {
		n, err := src.Read(buf[:])
		if n > 0 {
			if _, err := dst.Write(buf[:n]); err != nil {
				return nil, err // and buf is dropped: HTTP/2 may still be reading it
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

// CloseWrite ends what is sent on a connection, or all of one that has no half-close.
func CloseWrite(conn io.Closer) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return conn.Close()
}

// Reset closes a connection so that its peer sees an error, if the connection has SetLinger.
// It looks through wrappers that have NetConn, as a tls.Conn does.
func Reset(conn io.Closer) {
	switch conn := conn.(type) {
	case interface{ SetLinger(int) error }:
		_ = conn.SetLinger(0) // fails only if it is closed already
	case interface{ NetConn() net.Conn }:
		Reset(conn.NetConn()) // first, or TLS would announce an orderly end
	}
	conn.Close()
}
