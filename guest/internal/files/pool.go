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

// A pool keeps a few finished helpers for a short while, since starting one costs more than most
// operations do. They are processes of the tenant's like any other: it can kill them, and so does sleep.
type pool struct {
	namespaces func() *tenantns.Namespaces

	mu   sync.Mutex
	idle []*idleHelper // oldest first
}

type idleHelper struct {
	socket io.ReadWriteCloser
	user   string
	expiry *time.Timer
}

// get returns a helper of the user's that has just answered.
func (p *pool) get(ctx context.Context, user string) (io.ReadWriteCloser, error) {
	for ctx.Err() == nil {
		h := p.remove(func(h *idleHelper) bool { return h.user == user })
		if h == nil {
			return p.namespaces().FileHelper(ctx, user)
		}
		spare := context.AfterFunc(ctx, func() { h.socket.Close() })
		_, err := ask(h.socket, &wire.FileRequest{Op: wire.FilePing}, 0)
		if spare() && err == nil {
			return h.socket, nil
		}
		h.socket.Close()
	}
	return nil, ctx.Err()
}

// put takes a helper that is between requests.
func (p *pool) put(user string, socket io.ReadWriteCloser) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == maxIdleHelpers {
		p.idle[0].expiry.Stop()
		p.idle[0].socket.Close()
		p.idle = slices.Delete(p.idle, 0, 1)
	}
	h := &idleHelper{socket: socket, user: user}
	h.expiry = time.AfterFunc(helperIdleTime, func() {
		if p.remove(func(other *idleHelper) bool { return other == h }) != nil {
			socket.Close()
		}
	})
	p.idle = append(p.idle, h)
}

// remove returns the newest idle helper that matches, or nil.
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

// ask sends a request and returns the first reply, which has at least so many results.
func ask(helper io.ReadWriter, request *wire.FileRequest, atLeast int) ([]string, error) {
	if err := request.Send(helper); err != nil {
		return nil, err
	}
	return wire.ReadReply(helper, atLeast)
}
