//go:build linux

package machine

import (
	"errors"
	"io"

	"github.com/waxvm/waxvm/guest/internal/disks"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// FreezeDisk implements MachineService. The disk stays frozen until the host ends the stream.
func (m *machine) FreezeDisk(stream pb.MachineService_FreezeDiskServer) error {
	m.suspension.Lock()
	defer m.suspension.Unlock()
	// The tenant is frozen first, because a process blocked in splice counts as a writer, and would block
	// the disk's freeze forever.
	if err := m.namespaces.WhileFrozen(disks.Freeze); err != nil {
		return err
	}
	defer disks.Thaw()
	_ = stream.Send(&pb.FreezeDiskResponse{}) // if this fails, so does Recv
	if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}
