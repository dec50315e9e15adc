//go:build linux

package engine

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A clockWatch is shown the time each second, and tells when a guest's clock may have come apart from the host's.
type clockWatch struct {
	last    time.Time     // when it was last shown the time
	unset   time.Duration // since it last said so
	repeats int           // how many more times it will say so, in case the guest's connection was down
}

// due is true a few times after the host has been suspended or its clock was set, and otherwise rarely, for drift.
func (w *clockWatch) due(now time.Time) bool {
	const longestTick, driftPeriod = 3 * time.Second, 10 * time.Minute
	tick := now.Round(0).Sub(w.last) // by the wall clock, since the monotonic one stops with the host
	w.last, w.unset = now, w.unset+tick
	if tick < 0 || tick > longestTick {
		w.repeats = 3
	}
	if w.repeats == 0 && w.unset < driftPeriod {
		return false
	}
	w.repeats, w.unset = max(w.repeats-1, 0), 0
	return true
}

// setClock tells the guest the time, if it can be reached at once. One that is booting or being saved
// gets the time with its next Boot, and so does an older init, which lacks this RPC.
func (g *guest) setClock(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, _ = g.machine.SetClock(ctx, &pb.SetClockRequest{Now: timestamppb.Now()}, grpc.WaitForReady(false))
}
