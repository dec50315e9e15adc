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
	// linger is how long a closed Conn goes on delivering what was written to it.
	linger = 30 * time.Second
	// oldGuestLinger is the same for a reset, in a guest that resets only once the stream is canceled.
	oldGuestLinger = time.Second
)

// A Conn is a TCP connection in a guest. Each direction is a [net.Pipe], which gives it deadlines,
// with a goroutine between that and the stream.
type Conn struct {
	in, out       net.Conn
	local, remote net.Addr
	closed        chan struct{}
	close         func()
	cancel        func()
	broken        atomic.Pointer[error] // why the stream ended before it should
	eof           atomic.Bool
	resetOnClose  atomic.Bool
}

var _ net.Conn = (*Conn)(nil)

func newConn(stream pb.PortService_DialClient, cancel func(), ends *pb.Connected) *Conn {
	c := &Conn{cancel: cancel, local: tcpAddr(ends.GetLocalAddress()), remote: tcpAddr(ends.GetRemoteAddress()), closed: make(chan struct{})}
	var fromGuest, toGuest net.Conn
	c.in, fromGuest = net.Pipe()
	c.out, toGuest = net.Pipe()
	lingering := time.AfterFunc(linger, cancel)
	lingering.Stop()
	c.close = sync.OnceFunc(func() {
		if c.resetOnClose.Load() && !ends.GetTakesAbort() {
			lingering.Reset(oldGuestLinger)
		} else {
			lingering.Reset(linger)
		}
		close(c.closed)
	})
	go c.send(stream, toGuest)
	go func() {
		defer cancel()
		defer lingering.Stop()
		defer toGuest.Close()
		c.receive(fromGuest, stream)
	}()
	return c
}

func tcpAddr(text string) net.Addr {
	address, _ := netip.ParseAddrPort(text)
	return net.TCPAddrFromAddrPort(address)
}

func (c *Conn) send(stream pb.PortService_DialClient, from net.Conn) {
	defer from.Close()
	for buffer := make([]byte, 64<<10); ; {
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
			_, _ = to.Write(response.GetData()) // fails after Close, when the rest is dropped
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

// fail words a pipe's error as a TCP connection would.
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

// CloseWrite tells the server that there is no more to read, and leaves its reply to come.
func (c *Conn) CloseWrite() error { return c.out.Close() }

// Close returns at once. What has been written is still delivered.
func (c *Conn) Close() error {
	c.close()
	return cmp.Or(c.in.Close(), c.out.Close())
}

// SetLinger with zero makes Close end in a reset, after what has been written. Any other value restores the default.
func (c *Conn) SetLinger(seconds int) error {
	select {
	case <-c.closed:
		return net.ErrClosed
	default:
		c.resetOnClose.Store(seconds == 0)
		return nil
	}
}

// Abort resets the connection, and drops whatever is on its way.
func (c *Conn) Abort() {
	c.resetOnClose.Store(true)
	c.cancel()
	c.Close()
}

// LocalAddr is the init's end, in the guest.
func (c *Conn) LocalAddr() net.Addr { return c.local }

// RemoteAddr is the tenant's end.
func (c *Conn) RemoteAddr() net.Addr { return c.remote }

// SetDeadline sets both deadlines.
func (c *Conn) SetDeadline(t time.Time) error {
	return cmp.Or(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// SetReadDeadline never fails: a pipe refuses a deadline only once it no longer blocks.
func (c *Conn) SetReadDeadline(t time.Time) error {
	_ = c.in.SetReadDeadline(t)
	return nil
}

// SetWriteDeadline is like SetReadDeadline.
func (c *Conn) SetWriteDeadline(t time.Time) error {
	_ = c.out.SetWriteDeadline(t)
	return nil
}
