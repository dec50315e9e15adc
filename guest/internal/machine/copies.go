//go:build linux

package machine

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/waxvm/waxvm/guest/internal/disks"
	"github.com/waxvm/waxvm/guest/internal/records"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// This file has the guest's work on a copy of a disk that no session has yet. MachineService describes it.

var errOnlyCopying = errkind.Invalid.Errorf("this guest has started only to prepare a copy of a disk")

// DropCheckpoints implements MachineService.
func (m *machine) DropCheckpoints(ctx context.Context, request *pb.DropCheckpointsRequest) (*pb.DropCheckpointsResponse, error) {
	var err error
	if m.booted.Load() {
		err = m.dropWhileSuspended(ctx)
	} else {
		err = m.prepareCopy(request.GetDiskSize(), request.GetNow(), func() error {
			defer disks.Thaw()
			return disks.Scrub(context.Background())
		})
	}
	return &pb.DropCheckpointsResponse{}, withKind("drop the checkpoints", err)
}

func (m *machine) dropWhileSuspended(ctx context.Context) error {
	m.suspension.Lock()
	defer m.suspension.Unlock()
	if !m.suspension.suspended {
		return errkind.Invalid.Errorf("a guest that has booted must be suspended to drop its checkpoints")
	}
	disks.Thaw()
	err := m.checkpoints.Reset(disks.DropSnapshots)
	if err == nil {
		err = disks.Scrub(ctx)
	}
	return cmp.Or(err, disks.Freeze())
}

// TakeRecords implements MachineService.
func (m *machine) TakeRecords(_ context.Context, request *pb.TakeRecordsRequest) (*pb.TakeRecordsResponse, error) {
	err := m.prepareCopy(request.GetDiskSize(), request.GetNow(), func() error {
		theirs, err := disks.MountReplaced()
		if err != nil {
			return err
		}
		return records.Restore(disks.RecordsDir, theirs, func() error { return disks.ReplaceRecords(theirs, m.copyEntries) })
	})
	return &pb.TakeRecordsResponse{}, withKind("keep the session's records", err)
}

// prepareCopy mounts the disk, deletes its checkpoints, calls do, and unmounts the disk. It takes the place of a boot,
// so a repeat only gets the same outcome.
func (m *machine) prepareCopy(diskSize int64, now *timestamppb.Timestamp, do func() error) error {
	m.bootOnce.Do(func() {
		m.bootErr, m.copyErr = errOnlyCopying, m.prepareErr
		for _, step := range []func() error{
			func() error { return setClock(now.AsTime()) },
			func() error { return m.mountDisk(diskSize) },
			disks.DropSnapshots, do, disks.Flush, disks.UnmountSession,
		} {
			if m.copyErr == nil {
				m.copyErr = step()
			}
		}
	})
	if m.bootErr != errOnlyCopying { //nolint:errorlint // it is never wrapped
		return errkind.Invalid.Errorf("this guest has booted a session")
	}
	return m.copyErr
}
