//go:build linux

package bulk

import (
	"bytes"
	"crypto/rand"
	"io"
	"net"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/mem"
)

// A scribblingPool spoils each buffer that it gets back, as a later user would.
type scribblingPool struct{ freed int }

func (*scribblingPool) Get(length int) *[]byte { return new(make([]byte, length)) }

func (p *scribblingPool) Put(buffer *[]byte) {
	clear(*buffer)
	p.freed++
}

// tcpPair returns the two ends of a connection. TCP has the same interface for MSG_ZEROCOPY as vsock.
func tcpPair(t *testing.T) (ours, theirs net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	ours, err = net.Dial("tcp", listener.Addr().String())
	must(t, err)
	theirs, err = listener.Accept()
	must(t, err)
	t.Cleanup(func() {
		ours.Close()
		theirs.Close()
	})
	return ours, theirs
}

func TestZeroCopySenderFreesEachBufferOnceItIsSent(t *testing.T) {
	conn, peer := tcpPair(t)
	received := make(chan []byte, 1)
	go func() {
		all, _ := io.ReadAll(peer)
		received <- all
	}()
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

func TestZeroCopySenderToleratesASurplusReport(t *testing.T) {
	conn, peer := tcpPair(t)
	sender, pool, data := newZeroCopySender(conn), new(scribblingPool), make([]byte, 64<<10)
	must(t, sender.raw.Control(func(fd uintptr) { // the sender does not count this send, but gets its report
		_, err := unix.SendmsgN(int(fd), data[:1], nil, nil, unix.MSG_ZEROCOPY)
		must(t, err)
	}))
	read := make(chan error)
	go func() {
		_, err := io.CopyN(io.Discard, peer, int64(1+len(data)))
		read <- err
	}()
	must(t, sender.send(mem.Copy(data, pool)))
	must(t, <-read)
	sender.close()
	if pool.freed != 1 || sender.pending != 0 {
		t.Errorf("%d of 1 buffers were freed, and %d sends are pending", pool.freed, sender.pending)
	}
}
