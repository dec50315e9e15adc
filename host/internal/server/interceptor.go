//go:build linux

package server

import (
	"context"
	"errors"
	"strings"
	"syscall"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/waxvm/waxvm/host/internal/engine"
	"github.com/waxvm/waxvm/host/internal/session"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/proto/rpc"
)

// An interceptor runs around every RPC.
type interceptor struct {
	engine  *engine.Engine
	clients clientKind
}

func (i interceptor) unary(ctx context.Context, message any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (response any, _ error) {
	err := i.intercept(ctx, info.FullMethod, func(ctx context.Context, r *request) (err error) {
		r.readFirstMessage(message)
		response, err = handle(ctx, message)
		return err
	})
	return response, err
}

func (i interceptor) stream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	return i.intercept(stream.Context(), info.FullMethod, func(ctx context.Context, r *request) error {
		return handle(service, &requestStream{ServerStream: stream, ctx: ctx, request: r})
	})
}

func (i interceptor) intercept(ctx context.Context, method string, handle func(context.Context, *request) error) (err error) {
	defer func() { err = i.toStatus(err) }()
	rule, err := ruleFor(method)
	if err != nil {
		return err
	}
	end, err := i.engine.Begin()
	if err != nil {
		return err
	}
	defer end()
	if rule.holdsDrain {
		defer i.engine.HoldDrain()()
	}

	r := &request{engine: i.engine, rule: rule, release: func() {}}
	r.readMetadata(ctx)
	defer func() { r.release() }()
	err = handle(context.WithValue(ctx, requestKey{}, r), r)
	if rule.toGuest { // the client must be able to tell a lost connection to the guest from an answer
		return err
	}
	return withKind(ctx, err)
}

// withKind classifies an error of the host's own, in the two cases that rpc.ToStatus can't. A full disk becomes LowDisk.
// And a context's error gets a kind unless the client's own context has ended, so that the client doesn't retry.
func withKind(ctx context.Context, err error) error {
	_, hasKind := errkind.Of(err)
	_, isStatus := status.FromError(err)
	switch {
	case hasKind || isStatus || ctx.Err() != nil:
		return err
	case errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT):
		return errkind.LowDisk.Errorf("%v; remove sessions, snapshots or images", err)
	}
	return errkind.Other.Errorf("%v", err)
}

func (i interceptor) toStatus(err error) error {
	goingAway := errkind.Draining.Matches(err) || errkind.Closed.Matches(err)
	if goingAway && i.clients == remote {
		return status.Error(codes.Unavailable, "the daemon is draining or stopping")
	}
	return rpc.ToStatus(err)
}

// A request is what the interceptor knows about one RPC. Handlers get it from their context, and learn
// their session only from it. It is not safe for concurrent use.
type request struct {
	engine  *engine.Engine
	rule    rule
	name    string // of the session that the RPC is about, if any
	id      string // if set, the ID that the session must have
	options session.AcquireOptions

	opened  *session.Session
	release func()
}

type requestKey struct{}

func requestOf(ctx context.Context) *request { return ctx.Value(requestKey{}).(*request) }

func (r *request) readMetadata(ctx context.Context) {
	get := func(key string) string { return strings.Join(metadata.ValueFromIncomingContext(ctx, key), "") }
	r.id = get(protocol.SessionIDHeader)
	if r.rule.toGuest {
		r.name = get(protocol.SessionHeader)
		r.options = session.AcquireOptions{
			Boot:         get(protocol.BootHeader),
			NoResume:     get(protocol.NoResumeHeader) == "1",
			Continuation: get(protocol.ContinuationHeader) == "1" || r.rule.continuation,
		}
	}
}

func (r *request) readFirstMessage(message any) {
	if r.rule.session != nil {
		r.name = r.rule.session(message)
	}
}

// sessionOf returns the session that an RPC is about. It stays open until the RPC ends.
func sessionOf(ctx context.Context) (*session.Session, error) {
	r := requestOf(ctx)
	if r.opened == nil {
		s, release, err := r.engine.Session(ctx, r.name)
		if err != nil {
			return nil, err
		}
		r.opened, r.release = s, release
	}
	return r.opened, r.opened.CheckID(r.id)
}

// A requestStream gives a stream's handler the context that has its request, and shows that request the first message.
type requestStream struct {
	grpc.ServerStream
	ctx      context.Context
	request  *request
	received bool
}

func (s *requestStream) Context() context.Context { return s.ctx }

func (s *requestStream) RecvMsg(message any) error {
	err := s.ServerStream.RecvMsg(message)
	if err == nil && !s.received {
		s.received = true
		s.request.readFirstMessage(message)
	}
	return err
}
