//go:build linux

package volume

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/errkind"
)

const (
	beatInterval = 2 * time.Second
	// maxSilence is how old the last heartbeat may be before the node is in doubt of its locks. A volume keeps
	// a silent machine's locks for much longer: 90 seconds on NFS, by default.
	maxSilence = 10 * time.Second
)

// A heartbeat finds out whether the node still has its locks. A machine loses them all at once, and only a write shows that.
type heartbeat struct {
	fs      state.FS
	lock    *os.File // holds the lock by which the other nodes know that this one lives
	dir     string   // the node's own
	lost    context.Context
	setLost context.CancelCauseFunc
	stopped chan struct{}

	mu   cond.Mutex
	last time.Time // when the latest beat that worked began
}

func startHeartbeat(fsys state.FS, lock *os.File, dir string) *heartbeat {
	h := &heartbeat{fs: fsys, lock: lock, dir: dir, stopped: make(chan struct{}), last: time.Now()}
	h.lost, h.setLost = context.WithCancelCause(context.Background())
	go func() {
		defer close(h.stopped)
		for cond.Sleep(h.lost, beatInterval) {
			_ = h.beat() // Lost reports a failure
		}
	}()
	return h
}

func (h *heartbeat) stop() {
	_ = h.lose(errors.New("it has left")) // Lost reports it
	<-h.stopped
}

func (h *heartbeat) beat() error {
	began := time.Now()
	if err := h.checkDir(); err != nil {
		return err
	}
	if err := writeThrough(h.lock, []byte("\n"), 0); err != nil && !state.IsFull(err) { // a server that says "full" has accepted the lock
		return h.lose(err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if began.After(h.last) {
		h.last = began
		h.mu.Broadcast()
	}
	return nil
}

// checkDir returns an error if the node has lost its locks, or another node has taken it for dead.
func (h *heartbeat) checkDir() error {
	if _, err := h.fs.Stat(h.dir); err != nil && !vmm.IsShortage(err) {
		return h.lose(err)
	}
	return context.Cause(h.lost)
}

// lose notes that the node can no longer count on its locks, and returns the error for its requests.
func (h *heartbeat) lose(why error) error {
	h.setLost(errkind.Closed.Errorf("the node has lost its locks on the volume: %v", why))
	h.mu.Lock()
	defer h.mu.Unlock()
	h.mu.Broadcast()
	return context.Cause(h.lost)
}

// writeThrough writes to a file, and waits for the volume to accept that.
func writeThrough(file *os.File, data []byte, offset int64) error {
	if _, err := file.WriteAt(data, offset); err != nil {
		return err
	}
	return file.Sync()
}

// Lost returns a context that ends once the node has lost its locks. The node must then kill its VMs, and join anew.
func (v *Volume) Lost() context.Context { return v.heartbeat.lost }

// Confirm implements [state.SharedFS].
func (v *Volume) Confirm() error { return v.heartbeat.beat() }

// IsSafe reports whether WaitUntilSafe would return nil at once.
func (v *Volume) IsSafe() bool {
	h := v.heartbeat
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.lost.Err() == nil && h.isRecent()
}

// WaitUntilSafe implements [state.SharedFS].
func (v *Volume) WaitUntilSafe(ctx context.Context) error {
	h := v.heartbeat
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.mu.WaitUntil(ctx, func() bool { return h.lost.Err() != nil || h.isRecent() }); err != nil {
		return err
	}
	return context.Cause(h.lost)
}

// isRecent needs h.mu.
func (h *heartbeat) isRecent() bool { return time.Since(h.last) < maxSilence }
