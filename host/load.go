package host

import (
	"context"

	"github.com/waxvm/waxvm/host/internal/retry"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Load is how full a host is.
type Load struct {
	Awake       int   // sessions that have a VM
	AwakeMemory int64 // what counts toward [Config.MaxMemory]
	Queued      int   // sessions that wait to wake
	FreeDisk    int64 // in bytes, in [Config.Dir]
	Draining    bool
}

// Load tells how full the host is.
func (h *Host) Load(ctx context.Context) (Load, error) {
	load, err := retry.Do(ctx, h.sessions.GetLoad, &pb.GetLoadRequest{})
	return Load{int(load.GetAwake()), load.GetAwakeMemory(), int(load.GetQueued()), load.GetFreeDisk(), load.GetDraining()},
		fail("read the load", "", err)
}

// Drain readies the host for [Host.Close], as before a deploy. From now on, a new use of a guest fails
// with [ErrDraining], or if it comes through [Connect], waits for the next host. Drain returns once the attached
// calls, transfers, wakes and copies have ended and egress has gone quiet, or else when ctx ends.
// The VMs keep running, and so do detached calls.
func (h *Host) Drain(ctx context.Context) error {
	_, err := h.sessions.Drain(ctx, &pb.DrainRequest{})
	return fail("drain", "", retry.ContextError(ctx, err))
}
