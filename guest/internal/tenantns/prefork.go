//go:build linux

package tenantns

import (
	"context"
	"runtime"
	"sync"
	"time"
)

// preforked holds one helper that was started ahead of need.
type preforked struct {
	mu      sync.Mutex
	next    *pendingHelper // nil if there is none
	timer   *time.Timer    // starts the next helper
	stopped bool
}

// A pendingHelper is a helper that may still be starting. Its process and err are valid once ready is
// closed.
type pendingHelper struct {
	ready   chan struct{}
	process *Process
	err     error
}

func (ns *namespaceSet) startHelper() *pendingHelper {
	h := &pendingHelper{ready: make(chan struct{})}
	go func() {
		defer close(h.ready)
		h.process, h.err = ns.newHelper()
	}()
	return h
}

func (h *pendingHelper) discard() {
	<-h.ready
	if h.err == nil {
		h.process.discard()
	}
}

// prefork starts a helper for the next request, unless there already is one.
func (ns *namespaceSet) prefork() {
	ns.preforked.mu.Lock()
	defer ns.preforked.mu.Unlock()
	if ns.preforked.next == nil && !ns.preforked.stopped {
		ns.preforked.next = ns.startHelper()
	}
}

// preforkAfter schedules prefork. The delay applies only with a single CPU, where starting a helper would
// slow down a running call.
func (ns *namespaceSet) preforkAfter(delay time.Duration) {
	if runtime.NumCPU() > 1 {
		delay = 0
	}
	ns.preforked.mu.Lock()
	defer ns.preforked.mu.Unlock()
	if ns.preforked.timer == nil {
		ns.preforked.timer = time.AfterFunc(delay, ns.prefork)
	} else {
		ns.preforked.timer.Reset(delay)
	}
}

// takeHelper returns the preforked helper, or starts a helper if there is none.
func (ns *namespaceSet) takeHelper(ctx context.Context) (*Process, error) {
	ns.preforked.mu.Lock()
	h := ns.preforked.next
	ns.preforked.next = nil
	ns.preforked.mu.Unlock()
	if h == nil {
		h = ns.startHelper()
	}

	defer ns.preforkAfter(250 * time.Millisecond) // Process.WaitEmptyAndRemove shortens this delay

	select {
	case <-h.ready:
		return h.process, h.err
	case <-ctx.Done():
		go h.discard()
		return nil, context.Cause(ctx)
	}
}

// stopPreforking discards the preforked helper, and starts no more.
func (ns *namespaceSet) stopPreforking() {
	ns.preforked.mu.Lock()
	defer ns.preforked.mu.Unlock()
	if ns.preforked.next != nil {
		go ns.preforked.next.discard()
	}
	ns.preforked.next = nil
	ns.preforked.stopped = true
}
