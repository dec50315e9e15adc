//go:build linux

package server

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/waxvm/waxvm/host/internal/admission"
	"github.com/waxvm/waxvm/host/internal/engine"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/rpc"
)

// revocationGrace is how long a handler has to report that its key has ended. After that its stream is cut,
// since the handler may be blocked on a client that neither sends nor reads.
const revocationGrace = time.Second

// A gate admits or refuses each RPC as soon as its headers arrive. A refused RPC costs no goroutine and no buffer.
type gate struct {
	engine    *engine.Engine
	clients   clientKind
	log       *auditLog
	anonymous *admission.Throttle
}

// admit implements [tap.ServerInHandle], and so must not block. It puts the RPC's request in the context.
func (g gate) admit(ctx context.Context, info *tap.Info) (context.Context, error) {
	c, rule, err := g.authorize(info.FullMethodName, info.Header)
	r := newRequest(info.FullMethodName, c, rule, info.Header)
	switch {
	case err != nil || g.clients != network:
	case c.key != nil:
		ctx, err = r.holdToKey(ctx)
	default:
		ctx, err = g.holdAnonymous(ctx)
	}
	if err != nil {
		g.log.refused(ctx, r, err)
		return ctx, g.toStatus(err)
	}
	return context.WithValue(ctx, requestKey{}, r), nil
}

// holdToKey counts an RPC against its key's limits until the RPC ends. The context that it returns ends with the key too.
func (r *request) holdToKey(ctx context.Context) (context.Context, error) {
	limits, releaseOwn := r.project.Limits(), func() {}
	if r.role == sessionKey {
		var err error
		if r.delay, releaseOwn, err = r.key.Requests.Admit("the session's key", quarterOf(limits.Streams), quarterOf(limits.Rate)); err != nil {
			return ctx, err
		}
	}
	delay, release, err := r.project.Requests.Admit("the project", limits.Streams, limits.Rate)
	if err != nil {
		releaseOwn()
		return ctx, err
	}
	r.delay = max(r.delay, delay)
	ctx, cut := context.WithCancel(ctx)
	stopWatchingKey := context.AfterFunc(r.key.Life(), func() { time.AfterFunc(revocationGrace, cut) })
	context.AfterFunc(ctx, func() {
		stopWatchingKey()
		releaseOwn()
		release()
	})
	return ctx, nil
}

// holdAnonymous keeps health checks that never finish their request from piling up.
func (g gate) holdAnonymous(ctx context.Context) (context.Context, error) {
	const maxOpen, timeout = 64, 2 * time.Second
	_, release, err := g.anonymous.Admit("", maxOpen, -1)
	if err != nil {
		return ctx, errkind.Exhausted.Errorf("%d health checks are open, which is the limit", maxOpen)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	context.AfterFunc(ctx, func() {
		cancel()
		release()
	})
	return ctx, nil
}

// quarterOf returns a session key's share of a limit.
func quarterOf(limit int) int {
	if limit < 0 {
		return limit
	}
	return limit / 4
}

func (g gate) toStatus(err error) error {
	goingAway := errkind.Draining.Matches(err) || errkind.Closed.Matches(err)
	if goingAway && g.clients != inProcess {
		return status.Error(codes.Unavailable, "the daemon is draining or stopping")
	}
	return rpc.ToStatus(err)
}
