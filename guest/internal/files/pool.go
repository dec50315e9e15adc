//go:build linux

package files

import (
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/waxvm/waxvm/guest/internal/tenantns"
	"github.com/waxvm/waxvm/guest/internal/wire"
)

const (
	maxIdleHelpers = 4
	helperIdleTime = 3 * time.Second
)

// A pool keeps a few idle helpers for a short time, because starting a helper costs more than most
// operations do. An idle helper can die at any time, since the tenant can kill it.
type pool struct {
	namespaces func() *tenantns.Namespaces

	mu   sync.Mutex
	idle []*idleHelper // oldest first
}

type idleHelper struct {
	socket io.ReadWriteCloser
	as     tenantns.FileContext
	expiry *time.Timer
}

// get returns a helper that has the given context. An idle helper is reused only if it answers a ping.
func (p *pool) get(ctx context.Context, as tenantns.FileContext) (io.ReadWriteCloser, error) {
	for ctx.Err() == nil {
		h := p.remove(func(h *idleHelper) bool { return h.as == as })
		if h == nil {
			return p.namespaces().FileHelper(ctx, as)
		}
		stopKilling := context.AfterFunc(ctx, func() { h.socket.Close() })
		_, err := roundTrip(h.socket, &wire.FileRequest{Op: wire.FilePing}, 0)
		if stopKilling() && err == nil {
			return h.socket, nil
		}
		h.socket.Close()
	}
	return nil, ctx.Err()
}

// put adds a helper that has finished its request to the pool.
func (p *pool) put(as tenantns.FileContext, socket io.ReadWriteCloser) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == maxIdleHelpers {
		p.idle[0].expiry.Stop()
		p.idle[0].socket.Close()
		p.idle = slices.Delete(p.idle, 0, 1)
	}
	h := &idleHelper{socket: socket, as: as}
	h.expiry = time.AfterFunc(helperIdleTime, func() {
		if p.remove(func(other *idleHelper) bool { return other == h }) != nil {
			socket.Close()
		}
	})
	p.idle = append(p.idle, h)
}

// remove takes the newest matching helper out of the pool. It returns nil if none matches.
func (p *pool) remove(matches func(*idleHelper) bool) *idleHelper {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, h := range slices.Backward(p.idle) {
		if matches(h) {
			h.expiry.Stop()
			p.idle = slices.Delete(p.idle, i, i+1)
			return h
		}
	}
	return nil
}

// roundTrip sends a request and returns the first reply, which must have atLeast results or more.
func roundTrip(helper io.ReadWriter, request *wire.FileRequest, atLeast int) ([]string, error) {
	if err := request.Send(helper); err != nil {
		return nil, err
	}
	return wire.ReadReply(helper, atLeast)
}
