//go:build linux

package server

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/waxvm/waxvm/host/internal/engine"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/proto/rpc"
)

// revocationGrace is how long a handler has to report that its key has ended. After that its stream is cut,
// since the handler may be blocked on a client that neither sends nor reads.
const revocationGrace = time.Second

// A gate admits or refuses each RPC as soon as its headers arrive. A refused RPC costs no goroutine and no buffer.
type gate struct {
	engine    *engine.Engine
	router    Router // nil outside a fleet
	clients   clientKind
	log       *auditLog
	anonymous *anonymousRequests
}

// admit implements [tap.ServerInHandle], and so must not block. It puts the RPC's request in the context.
func (g gate) admit(ctx context.Context, info *tap.Info) (context.Context, error) {
	c, rule, err := g.authorize(info.FullMethodName, info.Header)
	r := newRequest(info.FullMethodName, c, rule, info.Header)
	if g.clients != network {
		r.client = lastValue(info.Header, protocol.ClientHeader)
	}
	if err == nil && (g.clients == network || r.key != nil) {
		ctx, err = g.limit(ctx, r)
	}
	if err != nil {
		g.log.refused(ctx, r, err)
		return ctx, g.toStatus(err)
	}
	if g.router != nil {
		ctx, r.cut = context.WithCancel(ctx)
	}
	return context.WithValue(ctx, requestKey{}, r), nil
}

// limit gives an RPC a slot within its caller's limits. The context that it returns ends with the caller's key.
func (g gate) limit(ctx context.Context, r *request) (context.Context, error) {
	var release func()
	var err error
	if r.key != nil {
		r.delay, release, err = throttle(r.caller)
	} else {
		release, err = g.anonymous.admit(ctx)
	}
	if err != nil {
		return ctx, err
	}
	r.slot = &slot{stream: ctx, release: release}
	context.AfterFunc(ctx, r.slot.releaseIfUnused)

	ctx, cut := context.WithCancel(ctx)
	var stop func() bool
	if r.key != nil {
		stop = context.AfterFunc(r.key.Life(), func() { time.AfterFunc(revocationGrace, cut) })
	} else {
		stop = time.AfterFunc(anonymousTimeout, cut).Stop
	}
	context.AfterFunc(ctx, func() { stop() })
	return ctx, nil
}

func (g gate) toStatus(err error) error {
	goingAway := errkind.Draining.Matches(err) || errkind.Closed.Matches(err)
	if goingAway && (g.clients != inProcess || g.router != nil) {
		return status.Error(codes.Unavailable, "the daemon is draining or stopping")
	}
	return rpc.ToStatus(err)
}
