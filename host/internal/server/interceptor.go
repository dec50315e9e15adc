//go:build linux

package server

import (
	"context"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/rpc"
)

// A streamRegistrar registers each unary method as a stream, which is the same on the wire.
// One interceptor then surrounds every RPC, from before its request is read until after its response is sent.
type streamRegistrar struct{ *grpc.Server }

func (r streamRegistrar) RegisterService(service *grpc.ServiceDesc, implementation any) {
	converted := *service
	converted.Methods, converted.Streams = nil, slices.Clone(service.Streams)
	for _, method := range service.Methods {
		converted.Streams = append(converted.Streams, grpc.StreamDesc{
			StreamName: method.MethodName, ServerStreams: true, // or gRPC would bypass the stream interceptor
			Handler: func(implementation any, stream grpc.ServerStream) error {
				response, err := method.Handler(implementation, stream.Context(), stream.RecvMsg, nil)
				if err != nil {
					return err
				}
				return stream.SendMsg(response)
			},
		})
	}
	r.Server.RegisterService(&converted, implementation)
}

// interceptStream runs around every RPC that the gate has admitted.
func (g gate) interceptStream(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	s := &requestStream{ServerStream: stream}
	if slot := requestOf(stream.Context()).slot; slot != nil {
		if !slot.take() {
			return context.Canceled
		}
		defer slot.done()
		if g.clients == network {
			s.backlog = &slot.backlog
		}
	}
	return g.intercept(stream.Context(), func(ctx context.Context, r *request) error {
		s.ctx, s.onFirst = ctx, func(message any) { g.readFirstMessage(ctx, r, message) }
		if g.router != nil {
			return g.route(ctx, r, s, func() error { return handle(service, s) })
		}
		return handle(service, s)
	})
}

func (g gate) intercept(ctx context.Context, handle func(context.Context, *request) error) (err error) {
	r := requestOf(ctx)
	defer func() {
		if r.options.IfAwake && !r.accepted {
			err = rpc.ToStatus(err) // if this looked like a lost connection, the client would think that its work may have begun
		} else {
			err = g.toStatus(err)
		}
	}()
	end, err := g.engine.Begin()
	if err != nil {
		return err
	}
	defer end()
	if r.rule.holdsDrain {
		defer g.engine.HoldDrain()()
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if r.key != nil {
		defer context.AfterFunc(r.key.Life(), cancel)()
	}
	if !cond.Sleep(ctx, r.delay) {
		return r.explain(ctx.Err())
	}

	defer func() { r.release() }()
	err = r.explain(handle(ctx, r))
	if kind, _ := errkind.Of(err); !r.trying || kind != errkind.Interrupted {
		r.endTry()
	}
	if !r.accepted && !r.trying {
		g.log.failed(ctx, r, err)
	}
	if r.rule.toGuest { // the client must be able to tell a lost connection to the guest from an answer
		return err
	}
	return withKind(ctx, err)
}

func (g gate) readFirstMessage(ctx context.Context, r *request, message any) {
	if r.rule.session != nil {
		r.name = r.rule.session(message)
	}
	if r.trying {
		r.logChange = func() { g.log.changing(ctx, r, message) }
		return
	}
	g.log.changing(ctx, r, message)
}

// withKind classifies an error of the host's own, in the two cases that rpc.ToStatus can't. A full disk becomes LowDisk.
// And a context's error gets a kind unless the client's own context has ended, so that the client doesn't retry.
func withKind(ctx context.Context, err error) error {
	_, hasKind := errkind.Of(err)
	_, isStatus := status.FromError(err)
	switch {
	case hasKind || isStatus || ctx.Err() != nil:
		return err
	case state.IsFull(err):
		return errkind.LowDisk.Errorf("%v; remove sessions, snapshots or images", err)
	}
	return errkind.Other.Errorf("%v", err)
}

// A requestStream gives a stream's handler its context, and calls onFirst with the first message.
type requestStream struct {
	grpc.ServerStream
	ctx      context.Context
	onFirst  func(message any)
	received bool
	unread   proto.Message // if set, the first message, which the router has taken from the stream
	backlog  *backlog      // nil unless the RPC is from the network
}

func (s *requestStream) Context() context.Context { return s.ctx }

func (s *requestStream) SendMsg(message any) error {
	requestOf(s.ctx).accepted = true
	if s.backlog != nil {
		message = countedResponse{message.(proto.Message), s.backlog}
	}
	return s.ServerStream.SendMsg(message)
}

func (s *requestStream) RecvMsg(message any) (err error) {
	if s.unread != nil {
		proto.Merge(message.(proto.Message), s.unread)
		s.unread = nil
	} else {
		err = s.ServerStream.RecvMsg(message)
	}
	if err == nil && !s.received {
		s.received = true
		s.onFirst(message)
	}
	return err
}
