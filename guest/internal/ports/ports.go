//go:build linux

// Package ports is the guest's PortService: it carries TCP connections between the host and the tenant.
package ports

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/tenantns"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const (
	maxConnections = 512 // forwarded ones; the host limits the tenant's own
	maxAddresses   = 8
	// serviceWait is how long a connection waits for a service to listen on its port.
	serviceWait = time.Minute
	// writeGrace is how long sendEOF waits for a write in progress, which may be about to report a reset.
	writeGrace = time.Second
)

// Server implements PortService.
type Server struct {
	pb.UnimplementedPortServiceServer
	Namespaces *tenantns.Namespaces
	Take       func(connection uint64) *net.TCPConn // returns a connection that the tenant has made, or nil
	// Expected reports whether a service is about to listen on a port. It fails if the session is going to sleep.
	Expected func(port uint16) (bool, error)

	forwarded atomic.Int64 // open connections
}

// Dial implements PortService.
func (s *Server) Dial(stream pb.PortService_DialServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	if first.GetTarget().GetConnection() == 0 {
		defer s.forwarded.Add(-1)
		if s.forwarded.Add(1) > maxConnections {
			return errkind.Exhausted.Errorf("%d connections are open, which is the limit; close one", maxConnections)
		}
	}
	conn, err := s.connect(stream.Context(), first.GetTarget())
	switch {
	case errors.Is(err, unix.ECONNREFUSED):
		return stream.Send(&pb.DialResponse{Response: &pb.DialResponse_Refused{Refused: true}})
	case errors.Is(err, tenantns.ErrStopped):
		return errkind.Interrupted.Errorf("%v", err)
	case err != nil:
		return err
	}
	// Unless the host closes the connection in order, it is reset. The peer then can't mistake truncated
	// data for complete data.
	context.AfterFunc(stream.Context(), func() { reset(conn) })
	_ = conn.SetWriteBuffer(64 << 10) // the buffer is the operator's memory, and would grow to megabytes
	connected := &pb.Connected{LocalAddress: conn.LocalAddr().String(), RemoteAddress: conn.RemoteAddr().String(), TakesAbort: true}
	if err := stream.Send(&pb.DialResponse{Response: &pb.DialResponse_Connected{Connected: connected}}); err != nil {
		return err
	}

	r := &relay{conn: conn, stream: stream, writing: make(chan struct{}, 1)}
	written := make(chan error, 1)
	go func() { written <- r.toTenant() }()
	if err := r.toHost(); err != nil && !errors.Is(err, net.ErrClosed) {
		return err
	}
	return <-written
}

// connect claims a connection that the tenant has made, or dials one of the tenant's servers.
func (s *Server) connect(ctx context.Context, target *pb.DialTarget) (*net.TCPConn, error) {
	if target.GetConnection() != 0 {
		conn := s.Take(target.GetConnection())
		if conn == nil {
			return nil, unix.ECONNREFUSED
		}
		return conn, nil
	}
	if n := len(target.GetAddresses()); n == 0 || n > maxAddresses {
		return nil, errkind.Invalid.Errorf("give 1 to %d addresses to dial", maxAddresses)
	}
	var addresses []netip.AddrPort
	for _, text := range target.GetAddresses() {
		address, err := netip.ParseAddrPort(text)
		if err != nil {
			return nil, errkind.Invalid.Errorf("%.80q is not an IP address and a port", text)
		}
		addresses = append(addresses, address)
	}
	return s.dialWhenListening(ctx, addresses)
}

// dialWhenListening is dialFirst, but keeps trying while a service is expected at the port.
// Linux has no event for a socket that starts to listen.
func (s *Server) dialWhenListening(ctx context.Context, addresses []netip.AddrPort) (*net.TCPConn, error) {
	began := time.Now()
	for {
		expected, stopping := s.Expected(addresses[0].Port())
		conn, err := s.dialFirst(ctx, addresses)
		waited := time.Since(began)
		switch {
		case !errors.Is(err, unix.ECONNREFUSED):
			return conn, err
		case stopping != nil:
			return nil, stopping
		case !expected || waited > serviceWait:
			return nil, err
		}
		select {
		case <-time.After(min(5*time.Millisecond+waited/10, 250*time.Millisecond)):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// dialFirst connects to the first address that accepts.
func (s *Server) dialFirst(ctx context.Context, addresses []netip.AddrPort) (conn *net.TCPConn, err error) {
	for _, address := range addresses {
		failed := s.Namespaces.InNetwork(func() (err error) {
			conn, err = (&net.Dialer{KeepAlive: -1}).DialTCP(ctx, "tcp", netip.AddrPort{}, address)
			return err
		})
		if failed == nil {
			return conn, nil
		}
		err = cmp.Or(err, failed)
	}
	return nil, err
}

func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0) // fails only if it is closed already
	conn.Close()
}

var errAborted = errors.New("the host reset the connection")

// A relay copies between a TCP connection with the tenant and a stream with the host.
type relay struct {
	conn     *net.TCPConn
	stream   pb.PortService_DialServer
	writing  chan struct{} // held during a write to conn
	wasReset atomic.Bool   // a write to conn has failed with ECONNRESET
}

// toTenant copies the host's data to the connection. It also passes on the host's EOF, close or reset.
func (r *relay) toTenant() error {
	for {
		request, err := r.stream.Recv()
		switch {
		case errors.Is(err, io.EOF):
			return r.conn.Close()
		case err != nil:
		case request.GetAbort():
			reset(r.conn)
			return errAborted
		case request.GetEof():
			_ = r.conn.CloseWrite() // fails only if the peer is gone, which toHost will see
		default:
			err = r.write(request.GetData())
		}
		if err != nil {
			return err // leave the connection open, so that toHost can read what the peer had sent
		}
	}
}

func (r *relay) write(data []byte) error {
	r.writing <- struct{}{}
	defer func() { <-r.writing }()
	_, err := r.conn.Write(data)
	r.wasReset.Store(errors.Is(err, unix.ECONNRESET))
	return err
}

func (r *relay) toHost() error {
	const smallBuffer, largeBuffer = 4 << 10, 32 << 10
	buffer := make([]byte, smallBuffer) // most connections send little, and there can be thousands
	for {
		n, err := r.conn.Read(buffer)
		if errors.Is(err, io.EOF) {
			return r.sendEOF()
		}
		if err == nil {
			err = r.stream.Send(&pb.DialResponse{Response: &pb.DialResponse_Data{Data: buffer[:n]}})
		}
		if err != nil {
			return err
		}
		if n == smallBuffer && len(buffer) == smallBuffer {
			buffer = make([]byte, largeBuffer)
		}
	}
}

// sendEOF passes on the tenant's EOF, unless the connection was really reset. A socket reports a reset only
// once, so if a write gets that error, a read gets EOF instead.
func (r *relay) sendEOF() error {
	select {
	case r.writing <- struct{}{}:
		<-r.writing
	case <-time.After(writeGrace):
	}
	if r.wasReset.Load() {
		return unix.ECONNRESET
	}
	return r.stream.Send(&pb.DialResponse{Response: &pb.DialResponse_Eof{Eof: true}})
}
