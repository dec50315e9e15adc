//go:build linux

package server

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/peer"

	"github.com/waxvm/waxvm/proto/errkind"
)

// A slot is an RPC's place among its caller's open requests. The RPC keeps it for as long as it costs the host anything:
// until its handler has returned, even if the client has canceled, and until its responses have been written.
type slot struct {
	stream  context.Context // ends when gRPC is done with the RPC's stream
	release func()
	taken   atomic.Bool
	backlog backlog
}

// take is called before the handler runs. Unless it returns false, done must be called after the handler.
func (s *slot) take() bool { return !s.taken.Swap(true) }

func (s *slot) done() {
	_, _ = s.backlog.queued.WaitForZero(s.stream) // once the stream has ended, gRPC has dropped its responses
	s.release()
}

// releaseIfUnused is called when the stream ends, which can be before gRPC has started any handler.
func (s *slot) releaseIfUnused() {
	if s.take() {
		s.release()
	}
}

// throttle counts an RPC against the limits of its key's project. A session's key can use only a quarter of those.
func throttle(c caller) (delay time.Duration, release func(), err error) {
	limits, releaseOwn := c.project.Limits(), func() {}
	if c.role == sessionKey {
		if delay, releaseOwn, err = c.key.Requests.Admit("the session's key", quarterOf(limits.Streams), quarterOf(limits.Rate)); err != nil {
			return 0, nil, err
		}
	}
	projectDelay, releaseProject, err := c.project.Requests.Admit("the project", limits.Streams, limits.Rate)
	if err != nil {
		releaseOwn()
		return 0, nil, err
	}
	return max(delay, projectDelay), func() {
		releaseOwn()
		releaseProject()
	}, nil
}

func quarterOf(limit int) int {
	if limit < 0 {
		return limit
	}
	return limit / 4
}

// The limits of the RPCs that need no key, which are health checks. They are for each connection, so that no client can use up another's.
const (
	maxAnonymous     = 4
	anonymousTimeout = 2 * time.Second // for the request to arrive
)

// anonymousRequests counts the open RPCs that have no key.
type anonymousRequests struct {
	mu   sync.Mutex
	open map[string]int // by the address of the connection
}

func (a *anonymousRequests) admit(ctx context.Context) (release func(), _ error) {
	client, _ := peer.FromContext(ctx)
	address := client.String()
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.open[address] >= maxAnonymous {
		return nil, errkind.Exhausted.Errorf("this connection has %d health checks open, which is the limit", maxAnonymous)
	}
	if a.open == nil {
		a.open = map[string]int{}
	}
	a.open[address]++
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.open[address]--
		if a.open[address] == 0 {
			delete(a.open, address)
		}
	}, nil
}
