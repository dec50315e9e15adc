//go:build linux

package instance

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// KeepClockSet sets the guest's clock whenever it may differ from the host's, until the VM is done.
func (i *Instance) KeepClockSet() {
	watch := clockWatch{last: time.Now()}
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-i.Done():
			return
		case <-ticker.C:
		}
		if watch.due(time.Now()) {
			i.setClock()
		}
	}
}

// setClock doesn't wait for the connection, and ignores failures. A guest that is booting or being saved
// gets the time in its next Handshake. So does an older init, which lacks this RPC.
func (i *Instance) setClock() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_, _ = i.machine.SetClock(ctx, &pb.SetClockRequest{Now: timestamppb.Now()}, grpc.WaitForReady(false))
}

// A clockWatch decides when to set a guest's clock. It must be given the time once a second.
type clockWatch struct {
	last     time.Time     // the time that it was last given
	sinceSet time.Duration // since it last reported that the clock is due
	repeats  int           // how many more times to report that, in case the guest's connection was down
}

// due is true a few times in a row after the host was suspended or its clock jumped.
// Otherwise it is true every ten minutes, to correct drift.
func (w *clockWatch) due(now time.Time) bool {
	const longestTick, driftPeriod = 3 * time.Second, 10 * time.Minute
	tick := now.Round(0).Sub(w.last) // by the wall clock, since the monotonic clock stops while the host is suspended
	w.last = now
	w.sinceSet += tick
	if tick < 0 || tick > longestTick {
		w.repeats = 3
	}
	if w.repeats == 0 && w.sinceSet < driftPeriod {
		return false
	}
	w.repeats = max(w.repeats-1, 0)
	w.sinceSet = 0
	return true
}
