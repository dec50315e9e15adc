// Package streamconn turns a PortService stream into a [net.Conn].
package streamconn

import (
	"context"
	"errors"
	"syscall"

	"google.golang.org/grpc"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Dial connects to a target in a guest. As with any dialer, ctx limits only the dialing, and not the connection.
func Dial(ctx context.Context, guest grpc.ClientConnInterface, target *pb.DialTarget) (_ *Conn, err error) {
	streamCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stopCanceling := context.AfterFunc(ctx, cancel)
	defer func() {
		if err != nil {
			stopCanceling()
			cancel()
		}
	}()
	stream, err := pb.NewPortServiceClient(guest).Dial(streamCtx)
	if err != nil {
		return nil, err
	}
	_ = stream.Send(&pb.DialRequest{Request: &pb.DialRequest_Target{Target: target}}) // Recv reports the error
	response, err := stream.Recv()
	switch {
	case err != nil:
		return nil, err
	case response.GetRefused():
		return nil, syscall.ECONNREFUSED
	case response.GetConnected() == nil:
		return nil, errors.New("the guest neither connected nor refused")
	case !stopCanceling():
		return nil, ctx.Err()
	}
	return newConn(stream, cancel, response.GetConnected()), nil
}
