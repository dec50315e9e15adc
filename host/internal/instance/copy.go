//go:build linux

package instance

import (
	"context"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// These are what a guest does to a copy of a disk that no session has yet. MachineService describes them.
// Each takes the size of that disk, and how many bytes the guest may have to go through, which bounds how long it may take.
// Each lets a frozen VM run first. A guest that is too old gets ErrOldAssets.

// DropCheckpoints deletes the disk's checkpoints.
func (i *Instance) DropCheckpoints(ctx context.Context, diskSize, used int64) error {
	return i.changeCopy(ctx, used, func(ctx context.Context) error {
		_, err := i.machine.DropCheckpoints(ctx, &pb.DropCheckpointsRequest{DiskSize: diskSize, Now: timestamppb.Now()}, grpc.WaitForReady(false))
		return err
	})
}

// TakeRecords gives the disk the records of the VM's third disk.
func (i *Instance) TakeRecords(ctx context.Context, diskSize, used int64) error {
	return i.changeCopy(ctx, used, func(ctx context.Context) error {
		_, err := i.machine.TakeRecords(ctx, &pb.TakeRecordsRequest{DiskSize: diskSize, Now: timestamppb.Now()}, grpc.WaitForReady(false))
		return err
	})
}

func (i *Instance) changeCopy(ctx context.Context, used int64, send func(context.Context) error) error {
	ctx, cancel := i.timeout.forFiles(used).Apply(ctx, "the guest did not get through the disk")
	defer cancel()
	err := i.retry(ctx, func() error {
		// Only the work itself gets the long timeout, so a guest that has hung is soon given up.
		if err := i.greet(ctx, i.timeout, func(context.Context) error { return nil }); err != nil {
			return err
		}
		return send(ctx)
	})
	return diskWorkError(ctx, err, ErrOldAssets, func(cause error) error {
		return fmt.Errorf("the VM that worked on a copy of the disk failed, so try again: %w", cause)
	}, errkind.Exhausted)
}
