//go:build linux

package bulk

import (
	"bytes"
	"crypto/rand"
	"io"
	"net"
	"slices"
	"testing"

	"google.golang.org/grpc/mem"
)

// A scribblingPool spoils each buffer that it gets back, as a later user would.
type scribblingPool struct{ freed int }

func (*scribblingPool) Get(length int) *[]byte { return new(make([]byte, length)) }

func (p *scribblingPool) Put(buffer *[]byte) {
	clear(*buffer)
	p.freed++
}

// TCP has the same interface for MSG_ZEROCOPY as vsock.
func TestZeroCopySenderFreesEachBufferOnceItIsSent(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	received := make(chan []byte, 1)
	go func() {
		defer close(received)
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			all, _ := io.ReadAll(conn)
			received <- all
		}
	}()
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	sender, pool, want := newZeroCopySender(conn), new(scribblingPool), make([]byte, 16<<20+5000)
	_, _ = rand.Read(want) // never fails
	for piece := range slices.Chunk(want, 1<<20) {
		if err := sender.send(mem.Copy(piece, pool)); err != nil {
			t.Fatal(err)
		}
	}
	sender.close()
	if got := <-received; !bytes.Equal(got, want) || pool.freed != 17 {
		t.Errorf("received %d bytes, want the same %d that were sent; %d of 17 buffers were freed", len(got), len(want), pool.freed)
	}
}
