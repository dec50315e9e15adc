// Package bypass is the host's side of bypass.proto. It moves a call's output, or the data of a write, to a connection
// of its own once there is much of it. The users of a stream can't tell whether it has a bypass.
package bypass

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const (
	// maxBypasses limits the connections to one guest, each of which has buffers in the VMM. Further streams stay on gRPC.
	maxBypasses = 8
	dialTimeout = time.Second
)

// A DialFunc connects to a vsock port of a guest.
type DialFunc = func(ctx context.Context, port uint32) (net.Conn, error)

// Interceptor returns the interceptor for the connection to one guest. A bypass stays open until the context of its
// stream ends, so each stream's user must end that context. The data of a call's output is valid only until the next RecvMsg.
func Interceptor(dial DialFunc) grpc.StreamClientInterceptor {
	d := &dialer{dial, semaphore.NewWeighted(maxBypasses)}
	return func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
		stream, err := open(ctx, desc, conn, method, options...)
		switch {
		case err != nil:
			return nil, err
		case method == pb.CallService_Run_FullMethodName:
			return &outputStream{ClientStream: stream, ctx: ctx, dialer: d}, nil
		case method == pb.FileService_Write_FullMethodName:
			return &writeStream{ClientStream: stream, ctx: ctx, dialer: d}, nil
		}
		return stream, nil
	}
}

type dialer struct {
	dial  DialFunc
	slots *semaphore.Weighted
}

// accept accepts an offer, and returns a connection that is closed when ctx ends. It returns nil if it can't.
func (d *dialer) accept(ctx context.Context, offer uint64) net.Conn {
	if !d.slots.TryAcquire(1) {
		return nil
	}
	dialing, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := d.dial(dialing, protocol.BypassPort)
	if err != nil {
		d.slots.Release(1)
		return nil
	}
	context.AfterFunc(ctx, func() {
		conn.Close()
		d.slots.Release(1)
	})
	if binary.Write(conn, binary.LittleEndian, offer) != nil {
		return nil
	}
	return conn
}

// errLost is the error of a stream whose bypass has broken. Clients treat it as any lost connection.
var errLost = status.Error(codes.Unavailable, "the host lost a connection to the guest")

// An outputStream is the stream of a call.
type outputStream struct {
	grpc.ClientStream
	ctx    context.Context
	dialer *dialer

	offered bool
	conn    net.Conn
	buffer  []byte
	status  chan error // not nil once responses come over conn; it gets the result of the last RecvMsg over gRPC
}

func (s *outputStream) RecvMsg(message any) error {
	response := message.(*pb.RunResponse)
	if s.status != nil {
		return s.readFrame(response)
	}
	if err := s.ClientStream.RecvMsg(response); err != nil {
		return err
	}
	bypass := response.GetBypass()
	response.Bypass = nil
	switch {
	case bypass.GetOffer() != 0 && !s.offered:
		s.offered = true
		s.conn = s.dialer.accept(s.ctx, bypass.GetOffer())
	case bypass.GetLast() && s.conn == nil:
		return errLost
	case bypass.GetLast():
		s.status = make(chan error, 1)
		go s.awaitStatus()
	}
	return nil
}

// awaitStatus waits for the end of the stream. Only gRPC notices a guest that has stopped answering.
func (s *outputStream) awaitStatus() {
	defer close(s.status)
	err := s.ClientStream.RecvMsg(new(pb.RunResponse))
	if err != nil && !retry.LostConnection(err) {
		s.status <- err
	} else if socket, ok := s.conn.(*net.UnixConn); ok {
		_ = socket.CloseRead() // what has arrived can still be read, such as the result of a call whose VM has exited
	} else {
		s.conn.Close()
	}
}

func (s *outputStream) readFrame(response *pb.RunResponse) error {
	data, err := rpc.ReadFrame(s.conn, response, func(size int) []byte {
		s.buffer = slices.Grow(s.buffer[:0], size)
		return s.buffer[:size]
	})
	switch {
	case errors.Is(err, io.EOF):
		return cmp.Or(<-s.status, errLost)
	case err != nil:
		return errLost
	case data != nil && response.GetOutput() != nil:
		response.GetOutput().Data = data
	}
	response.Bypass = nil
	return nil
}

// A writeStream is the stream of a write.
type writeStream struct {
	grpc.ClientStream
	ctx    context.Context
	dialer *dialer
	offer  atomic.Uint64 // zero until the guest's offer has come, and again once it has been answered

	sent int
	conn net.Conn // nil until requests go over it
}

func (s *writeStream) RecvMsg(message any) error {
	response := message.(*pb.WriteResponse)
	if err := s.ClientStream.RecvMsg(response); err != nil {
		return err
	}
	s.offer.Store(response.GetBypass().GetOffer())
	response.Bypass = nil
	return nil
}

func (s *writeStream) SendMsg(message any) error {
	request := message.(*pb.WriteRequest)
	if s.conn != nil {
		err := rpc.WriteFrameHead(s.conn, &pb.WriteRequest{Commit: request.GetCommit()}, len(request.GetData()))
		if err == nil && len(request.GetData()) > 0 {
			_, err = s.conn.Write(request.GetData())
		}
		if err != nil {
			return io.EOF // the guest ends the stream too, and RecvMsg has its status
		}
		return nil
	}
	request.Bypass = nil // a client can't make the guest wait for a connection
	if s.sent += len(request.GetData()); s.sent >= protocol.BypassAfter && !request.GetCommit() {
		if offer := s.offer.Swap(0); offer != 0 {
			s.conn = s.dialer.accept(s.ctx, offer)
		}
	}
	if s.conn != nil {
		request.Bypass = &pb.Bypass{Last: true}
	}
	return s.ClientStream.SendMsg(request)
}

func (s *writeStream) CloseSend() error {
	if s.conn != nil {
		_ = rpc.WriteEndFrame(s.conn) // if this fails, RecvMsg has the status
	}
	return s.ClientStream.CloseSend()
}
