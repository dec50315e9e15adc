//go:build linux

package machine

import (
	"errors"
	"io"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/disks"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// FreezeDisk implements MachineService. The disk stays frozen until the host ends the stream.
func (m *machine) FreezeDisk(stream pb.MachineService_FreezeDiskServer) error {
	m.suspension.Lock()
	defer m.suspension.Unlock()
	_ = disks.Flush() // so that little is left to flush while the tenant waits; the records notice a failure too
	// The tenant is frozen first, because a process blocked in splice counts as a writer, and would block
	// the disk's freeze forever.
	if err := m.namespaces.WhileFrozen(disks.Freeze); err != nil {
		return err
	}
	return holdFreeze(stream, disks.Thaw)
}

// holdFreeze tells the host that the disk is frozen, and calls thaw once the host has ended the stream.
// It first lets the clock tick, so that no later write can give a file the ctime that it had during the freeze.
func holdFreeze(stream pb.MachineService_FreezeDiskServer, thaw func()) error {
	defer thaw()
	defer awaitTick(fileTime())
	_ = stream.Send(&pb.FreezeDiskResponse{CtimesAdvance: true}) // if this fails, so does Recv
	if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// fileTime reads the clock from which files get their times. That clock moves only at a tick, every few milliseconds.
func fileTime() (now unix.Timespec) {
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) // can't fail with a valid clock
	return now
}

// awaitTick returns once fileTime differs from earlier.
func awaitTick(earlier unix.Timespec) {
	for fileTime() == earlier {
		time.Sleep(time.Millisecond)
	}
}
