// Package reports holds what the init tells the host unasked: lines for the session's activity log, and which
// services are failing. The host stores both, so that they can be read while the session sleeps.
package reports

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const (
	maxLine = 2 << 10
	// maxPending limits the bytes that wait for the host. Beyond it, the oldest lines are dropped.
	maxPending = 256 << 10
	// batchDelay lets a call's result go out first, and lets lines that come close together share a message.
	batchDelay = 10 * time.Millisecond
)

// An Outbox collects reports until the host takes them. Its zero value is empty, and its methods never wait for the host.
type Outbox struct {
	mu       sync.Mutex
	lines    [][]byte
	size     int // of lines
	dropped  int // how many lines were dropped since the last response
	failures map[string]*pb.Failure
	watcher  *watcher // the newest; nil if the host is not watching
	closing  bool
}

type watcher struct {
	due       chan struct{} // holds a value when there may be something to send
	scheduled bool          // a timer will fill due
	done      chan struct{} // closed when Watch has returned
}

func (w *watcher) wake() {
	select {
	case w.due <- struct{}{}:
	default:
	}
}

// Logf adds a line to the activity log.
func (o *Outbox) Logf(format string, args ...any) {
	line := fmt.Appendf(nil, format, args...)
	line = line[:min(len(line), maxLine)]
	o.mu.Lock()
	defer o.mu.Unlock()
	o.lines = append(o.lines, line)
	o.size += len(line)
	for o.size > maxPending {
		o.size -= len(o.lines[0])
		o.lines = o.lines[1:]
		o.dropped++
	}
	o.schedule()
}

// Fail notes that a run of a service, or of the harness, has failed. It sets the failure's count.
func (o *Outbox) Fail(failure *pb.Failure) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.failures == nil {
		o.failures = map[string]*pb.Failure{}
	}
	failure.Count = o.failures[failure.GetService()].GetCount() + 1
	o.failures[failure.GetService()] = failure
	o.schedule()
}

// Clear notes that a service is not failing. The empty name is the harness's.
func (o *Outbox) Clear(service string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.failures[service] != nil {
		delete(o.failures, service)
		o.schedule()
	}
}

// schedule wakes the watcher soon. The caller holds o.mu.
func (o *Outbox) schedule() {
	if w := o.watcher; w != nil && !w.scheduled {
		w.scheduled = true
		time.AfterFunc(batchDelay, w.wake)
	}
}

// Watch passes the reports to send. It returns when ctx ends, when a later Watch takes over, or after Close.
func (o *Outbox) Watch(ctx context.Context, send func(*pb.WatchReportsResponse) error) error {
	w := &watcher{due: make(chan struct{}, 1), done: make(chan struct{})}
	defer close(w.done)
	o.mu.Lock()
	if o.watcher != nil {
		o.watcher.wake()
	}
	o.watcher = w
	o.mu.Unlock()
	for ctx.Err() == nil {
		response, last := o.take(w)
		if response == nil {
			return nil
		}
		if err := send(response); err != nil || last {
			return err
		}
		select {
		case <-w.due:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// take empties the outbox into a response. It returns nil if w is no longer the newest watcher.
func (o *Outbox) take(w *watcher) (_ *pb.WatchReportsResponse, last bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.watcher != w {
		return nil, true
	}
	response := &pb.WatchReportsResponse{Lines: o.lines}
	if o.dropped > 0 {
		response.Lines = slices.Insert(o.lines, 0, fmt.Appendf(nil, "%d lines were dropped, since they came faster than the host took them", o.dropped))
	}
	names := slices.Sorted(maps.Keys(o.failures))
	for _, name := range names[:min(len(names), protocol.MaxFailures)] {
		response.Failures = append(response.Failures, o.failures[name])
	}
	o.lines, o.size, o.dropped, w.scheduled = nil, 0, 0, false
	return response, o.closing
}

// Close sends the last reports. It waits for that for at most a second.
func (o *Outbox) Close() {
	o.mu.Lock()
	w := o.watcher
	o.closing = true
	o.mu.Unlock()
	if w == nil {
		return
	}
	w.wake()
	select {
	case <-w.done:
	case <-time.After(time.Second):
	}
}
