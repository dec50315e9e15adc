//go:build linux

package instance

import (
	"context"

	"github.com/waxvm/waxvm/host/internal/hosterr"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// These are the guest's steps in moving its session to another image. MachineService describes them.
// Each takes the size of the session's disk, which bounds how long the step may take.

var errCantMove = hosterr.OlderGuest("check a move; put the session to sleep, and try again")

// MeasureMove checks that some paths can be kept, and returns how much room they take.
func (i *Instance) MeasureMove(ctx context.Context, diskSize int64, request *pb.MeasureMoveRequest) (response *pb.MeasureMoveResponse, _ error) {
	err := i.moveStep(ctx, diskSize, func(ctx context.Context) error {
		return i.retry(ctx, func() (err error) {
			response, err = i.machine.MeasureMove(ctx, request)
			return err
		})
	})
	return response, err
}

// StageMove builds the session's new files beside the old ones.
func (i *Instance) StageMove(ctx context.Context, diskSize int64, request *pb.StageMoveRequest) error {
	return i.moveStep(ctx, diskSize, func(ctx context.Context) error {
		_, err := i.machine.StageMove(ctx, request)
		return err
	})
}

// SettleMove completes the move with that ID, deletes any other, and unmounts the disk.
func (i *Instance) SettleMove(ctx context.Context, diskSize int64, id string) error {
	return i.moveStep(ctx, diskSize, func(ctx context.Context) error {
		_, err := i.machine.SettleMove(ctx, &pb.SettleMoveRequest{Id: id})
		return err
	})
}

func (i *Instance) moveStep(ctx context.Context, diskSize int64, send func(context.Context) error) error {
	const forImage = 8 << 30 // a step may also go through all of an image's files
	ctx, cancel := i.timeout.ForCopy(diskSize+forImage).Apply(ctx, "the guest did not get through the session's files")
	defer cancel()
	return diskWorkError(ctx, send(ctx), errCantMove, func(cause error) error {
		return errkind.Interrupted.Errorf("the session's VM was lost during the move (%v); try again", cause)
	}, errkind.Invalid, errkind.Exhausted)
}
