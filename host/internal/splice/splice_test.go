package splice

import (
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// A resetDuringWrite acts like a socket that reports its reset to a write. A read sees EOF, even before that write returns.
type resetDuringWrite struct{ written chan struct{} }

func (r resetDuringWrite) Close() error { return nil }

func (r resetDuringWrite) Read([]byte) (int, error) {
	<-r.written
	return 0, io.EOF
}

func (r resetDuringWrite) Write([]byte) (int, error) {
	close(r.written)
	time.Sleep(time.Millisecond)
	return 0, syscall.ECONNRESET
}

// A recorder records how it was first closed.
type recorder struct {
	net.Conn
	endings chan string
}

func (r recorder) CloseWrite() error   { r.endings <- "end"; return nil }
func (r recorder) SetLinger(int) error { r.endings <- "reset"; return nil }

func TestResetThatAWriteTakes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		peer, conn := net.Pipe()
		go func() { _, _ = peer.Write([]byte("x")) }()
		a, b := recorder{conn, make(chan string, 2)}, resetDuringWrite{make(chan struct{})}
		if broken := Join(a, b, new(atomic.Int64), new(atomic.Int64)); broken != b {
			t.Errorf("Join blames %v", broken)
		}
		if got := <-a.endings; got != "reset" {
			t.Errorf("the other peer saw an %s", got)
		}
	})
}
