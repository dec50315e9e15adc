//go:build linux

package engine

import (
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"strings"
	"syscall"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

var _ grpc.ClientConnInterface = (*Engine)(nil)

// quietMethods are the streams that keep a session awake by their traffic, not by being open.
var quietMethods = map[string]bool{
	pb.CallService_Follow_FullMethodName: true,
	pb.PortService_Dial_FullMethodName:   true,
}

// Invoke makes a unary RPC: to the engine itself, or to the guest that the metadata names.
func (e *Engine) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	for _, own := range pb.SessionService_ServiceDesc.Methods {
		if method == "/"+pb.SessionService_ServiceDesc.ServiceName+"/"+own.MethodName {
			response, err := own.Handler(e, ctx, func(decoded any) error { return copyMessage(decoded, request) }, nil)
			if err != nil {
				return explain(ctx, err)
			}
			return copyMessage(reply, response)
		}
	}
	if strings.HasPrefix(method, "/"+pb.SessionService_ServiceDesc.ServiceName+"/") {
		return status.Errorf(codes.Unimplemented, "unknown method %s; the daemon may be older than its client", method)
	}
	stream, err := e.NewStream(ctx, &grpc.StreamDesc{}, method, options...)
	if err != nil {
		return err
	}
	if err := stream.SendMsg(request); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	return stream.RecvMsg(reply)
}

// copyMessage goes through the wire format, as a daemon's messages do. They need not be of one type.
func copyMessage(to, from any) error {
	dst, _ := to.(proto.Message)
	src, _ := from.(proto.Message)
	encoded, err := proto.Marshal(src)
	if err != nil {
		return err
	}
	return proto.Unmarshal(encoded, dst)
}

// explain gives a kind to an error of the engine's own, so that none is taken for a lost connection.
func explain(ctx context.Context, err error) error {
	if _, ok := errkind.Of(err); ok || ctx.Err() != nil {
		return err
	}
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return errkind.LowDisk.Errorf("%v; remove sessions, snapshots or images", err)
	}
	return errkind.Other.Errorf("%v", err)
}

// NewStream opens a stream to the guest that the metadata names, which stays awake while that lasts.
func (e *Engine) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	switch path.Dir(method)[1:] {
	case pb.MachineService_ServiceDesc.ServiceName, pb.EgressService_ServiceDesc.ServiceName:
		return nil, errkind.Permission.Errorf("%s is the host's alone; use SessionService", method)
	case pb.MoveService_ServiceDesc.ServiceName:
		if e.life.Err() != nil {
			return nil, errClosed
		}
		return e.mover.conn.NewStream(ctx, desc, method, options...)
	}
	header, _ := metadata.FromOutgoingContext(ctx)
	s, err := e.session(strings.Join(header.Get(protocol.SessionHeader), ""))
	if err != nil {
		return nil, err
	}
	d := demand{boot: strings.Join(header.Get(protocol.BootHeader), ""), patient: slices.Contains(header.Get(protocol.NoResumeHeader), "1")}
	underWay := slices.Contains(header.Get(protocol.ContinuationHeader), "1")
	d.fresh = d.boot == "" && !d.patient && !underWay && method != pb.CallService_Signal_FullMethodName
	for {
		g, release, err := s.use(ctx, d)
		if err != nil {
			return nil, explain(ctx, err)
		}
		// The caller's metadata may hold its own service's credentials, which no guest should see.
		stream, err := g.conn.NewStream(metadata.NewOutgoingContext(ctx, nil), desc, method,
			append(options, grpc.OnFinish(func(error) { release() }))...)
		if err == nil && quietMethods[method] {
			release()
			return quietStream{stream, s}, nil
		}
		if err == nil {
			return stream, nil
		}
		release()
		// Nothing was sent, so if the VM has just gone, this use can be the next one's.
		if g.conn.GetState() != connectivity.Shutdown {
			return nil, err
		}
	}
}

type quietStream struct {
	grpc.ClientStream
	session *session
}

func (q quietStream) SendMsg(message any) error {
	q.session.touch(0)
	return q.ClientStream.SendMsg(message)
}

func (q quietStream) RecvMsg(message any) error {
	defer q.session.touch(0)
	return q.ClientStream.RecvMsg(message)
}
