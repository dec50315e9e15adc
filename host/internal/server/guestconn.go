//go:build linux

package server

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/host/internal/session"
)

// A guestConn sends an RPC to the guest of the request that is in the RPC's context. It wakes the session if need be,
// and keeps the session awake until the RPC ends.
type guestConn struct{}

var _ grpc.ClientConnInterface = guestConn{}

// Invoke makes a unary RPC. It goes through NewStream, which can tell whether anything was sent.
func (c guestConn) Invoke(ctx context.Context, method string, request, reply any, _ ...grpc.CallOption) error {
	stream, err := c.NewStream(ctx, &grpc.StreamDesc{}, method)
	if err != nil {
		return err
	}
	if err := stream.SendMsg(request); err != nil && !errors.Is(err, io.EOF) { // after io.EOF, RecvMsg has the status
		return err
	}
	return stream.RecvMsg(reply)
}

// NewStream opens a stream. gRPC sends only outgoing metadata, so none of the client's metadata reaches the guest.
func (guestConn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	r := requestOf(ctx)
	s, err := sessionOf(ctx)
	if err != nil {
		return nil, withKind(ctx, err)
	}
	for {
		use, err := s.Acquire(ctx, r.options)
		if err != nil {
			return nil, withKind(ctx, err)
		}
		r.endTry()
		stream, err := use.Conn().NewStream(ctx, desc, method, grpc.OnFinish(func(error) { use.Release() }))
		if err != nil {
			use.Release()
			if use.WaitIfVMExited() { // nothing was sent, so the session's next VM can take the RPC
				continue
			}
			return nil, asLostGuest(ctx, err)
		}
		r.accepted = true
		if r.rule.passive {
			stream = passiveStream{stream, s, use}
		}
		return guestStream{stream, ctx}, nil
	}
}

// A guestStream tells the client plainly when the connection to the guest was lost.
type guestStream struct {
	grpc.ClientStream
	ctx context.Context
}

func (s guestStream) RecvMsg(message any) error {
	return asLostGuest(s.ctx, s.ClientStream.RecvMsg(message))
}

func asLostGuest(ctx context.Context, err error) error {
	if retry.LostConnection(err) && ctx.Err() == nil {
		return status.Error(codes.Unavailable, "the host lost its connection to the guest")
	}
	return err
}

// A passiveStream restarts its session's idle timeout with each message. It counts as a use of the session only until
// the guest's first response, which a connection to a service that is starting may have to wait for.
type passiveStream struct {
	grpc.ClientStream
	session *session.Session
	use     *session.Use
}

func (s passiveStream) SendMsg(message any) error {
	s.session.Touch()
	return s.ClientStream.SendMsg(message)
}

func (s passiveStream) RecvMsg(message any) error {
	defer s.session.Touch()
	defer s.use.Release()
	return s.ClientStream.RecvMsg(message)
}
