package streamconn

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/grpc/status"

	"github.com/waxvm/waxvm/host/internal/printable"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const (
	// closeTimeout is how long a closed Conn keeps delivering what was written to it.
	closeTimeout = 30 * time.Second
	// oldGuestResetTimeout replaces closeTimeout for a reset, if the guest's init is too old to know the abort request.
	// Such a guest resets the connection only when the stream is canceled.
	oldGuestResetTimeout = time.Second
)

// A Conn is a TCP connection in a guest. Each direction passes through a [net.Pipe], which provides deadlines.
// A goroutine copies between each pipe and the stream.
type Conn struct {
	in, out       net.Conn
	local, remote net.Addr
	closed        chan struct{}
	close         func()
	cancel        func()
	broken        atomic.Pointer[error] // the error with which the stream ended
	eof           atomic.Bool
	resetOnClose  atomic.Bool
}

var _ net.Conn = (*Conn)(nil)

func newConn(stream pb.PortService_DialClient, cancel func(), connected *pb.Connected) *Conn {
	c := &Conn{cancel: cancel, local: tcpAddr(connected.GetLocalAddress()), remote: tcpAddr(connected.GetRemoteAddress()), closed: make(chan struct{})}
	var fromGuest, toGuest net.Conn
	c.in, fromGuest = net.Pipe()
	c.out, toGuest = net.Pipe()
	closeTimer := time.AfterFunc(closeTimeout, cancel)
	closeTimer.Stop()
	c.close = sync.OnceFunc(func() {
		if c.resetOnClose.Load() && !connected.GetTakesAbort() {
			closeTimer.Reset(oldGuestResetTimeout)
		} else {
			closeTimer.Reset(closeTimeout)
		}
		close(c.closed)
	})
	go c.send(stream, toGuest)
	go func() {
		defer cancel()
		defer closeTimer.Stop()
		defer toGuest.Close()
		c.receive(fromGuest, stream)
	}()
	return c
}

func tcpAddr(text string) net.Addr {
	address, _ := netip.ParseAddrPort(text)
	return net.TCPAddrFromAddrPort(address)
}

// send copies from the pipe to the stream. It then tells the guest how the connection was closed.
func (c *Conn) send(stream pb.PortService_DialClient, from net.Conn) {
	defer from.Close()
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			break
		}
		if stream.Send(&pb.DialRequest{Request: &pb.DialRequest_Data{Data: buffer[:n]}}) != nil {
			return
		}
	}
	if !c.resetting() {
		_ = stream.Send(&pb.DialRequest{Request: &pb.DialRequest_Eof{Eof: true}})
	}
	select {
	case <-c.closed:
		if c.resetting() {
			_ = stream.Send(&pb.DialRequest{Request: &pb.DialRequest_Abort{Abort: true}})
		} else {
			_ = stream.CloseSend()
		}
	case <-stream.Context().Done():
	}
}

// resetting reports whether the Conn has been closed with a reset.
func (c *Conn) resetting() bool {
	select {
	case <-c.closed:
		return c.resetOnClose.Load()
	default:
		return false
	}
}

// receive copies from the stream to the pipe, until the stream ends.
func (c *Conn) receive(to net.Conn, stream pb.PortService_DialClient) {
	defer to.Close()
	for {
		response, err := stream.Recv()
		switch {
		case err != nil:
			err = fmt.Errorf("%w (%.200s)", syscall.ECONNRESET, printable.Line(status.Convert(err).Message()))
			c.broken.Store(&err)
			return
		case response.GetEof():
			c.eof.Store(true)
			to.Close()
		case len(response.GetData()) > 0:
			_, _ = to.Write(response.GetData()) // fails only after Close, which discards unread data
		}
	}
}

func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.in.Read(p)
	if errors.Is(err, io.EOF) && c.eof.Load() {
		return n, io.EOF
	}
	return n, c.fail("read", err)
}

func (c *Conn) Write(p []byte) (int, error) {
	n, err := c.out.Write(p)
	return n, c.fail("write", err)
}

// fail converts a pipe's error to the one that a TCP connection would return.
func (c *Conn) fail(op string, err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = os.ErrDeadlineExceeded
	} else if broken := c.broken.Load(); broken != nil {
		err = *broken
	} else {
		err = syscall.EPIPE
	}
	select {
	case <-c.closed:
		err = net.ErrClosed
	default:
	}
	return &net.OpError{Op: op, Net: "tcp", Source: c.local, Addr: c.remote, Err: err}
}

// CloseWrite tells the server that no more data will come. The server's reply can still be read.
func (c *Conn) CloseWrite() error { return c.out.Close() }

// Close returns at once. What has been written is still delivered.
func (c *Conn) Close() error {
	c.close()
	return cmp.Or(c.in.Close(), c.out.Close())
}

// SetLinger with zero makes Close reset the connection, once the data written so far has been sent.
// Any other value restores the default.
func (c *Conn) SetLinger(seconds int) error {
	select {
	case <-c.closed:
		return net.ErrClosed
	default:
		c.resetOnClose.Store(seconds == 0)
		return nil
	}
}

// Abort resets the connection, and discards any data in transit.
func (c *Conn) Abort() {
	c.resetOnClose.Store(true)
	c.cancel()
	c.Close()
}

// LocalAddr returns the address from which the guest's init connected.
func (c *Conn) LocalAddr() net.Addr { return c.local }

// RemoteAddr returns the address of the tenant's server.
func (c *Conn) RemoteAddr() net.Addr { return c.remote }

// SetDeadline sets both deadlines.
func (c *Conn) SetDeadline(t time.Time) error {
	return cmp.Or(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// SetReadDeadline sets the deadline for reads. It never fails.
// A pipe refuses a deadline only after it is closed, and then no read can block.
func (c *Conn) SetReadDeadline(t time.Time) error {
	_ = c.in.SetReadDeadline(t)
	return nil
}

// SetWriteDeadline sets the deadline for writes. Like SetReadDeadline, it never fails.
func (c *Conn) SetWriteDeadline(t time.Time) error {
	_ = c.out.SetWriteDeadline(t)
	return nil
}
