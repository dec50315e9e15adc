//go:build linux

package machine

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// clockTolerance is longer than a request takes to arrive, so a correct clock is never set back.
const clockTolerance = 2 * time.Second

// SetClock implements MachineService.
func (m *machine) SetClock(_ context.Context, request *pb.SetClockRequest) (*pb.SetClockResponse, error) {
	now := request.GetNow().AsTime()
	if time.Since(now).Abs() <= clockTolerance {
		return &pb.SetClockResponse{}, nil
	}
	return &pb.SetClockResponse{}, setClock(now)
}

func setClock(now time.Time) error {
	if err := unix.Settimeofday(new(unix.NsecToTimeval(now.UnixNano()))); err != nil {
		return fmt.Errorf("the guest could not set its clock: %w", err)
	}
	return nil
}
