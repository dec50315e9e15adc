//go:build linux

package simulation

import (
	"context"
	"slices"
	"time"

	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// In a move, a fake guest's file NAME has the path /NAME.
const (
	allFiles = "/all" // covers every file
	hugeFile = "huge" // takes as much as the default disk has; any other file takes a block
)

// mountFiles settles the move that the host has committed to, and checks that the files belong to the VM's image.
func (g *fakeGuest) mountFiles(move string) {
	disk, image := &g.memory.Disk, g.vm.describe().Boot.Images[1]
	disk.settle(move)
	if disk.Image != "" && disk.Image != image {
		g.vm.world.fail("%s has the image %s, and the files of %s", g.vm.session(), image, disk.Image)
	}
	disk.Image = image
}

func (d *diskContents) settle(move string) {
	if d.Staged != nil && d.Staged.ID == move {
		d.Image, d.Files, d.Checkpoints = d.Staged.Image, d.Staged.Files, nil
	}
	d.Staged = nil
}

func (d *diskContents) kept(paths [][]byte) (files []string, _ error) {
	for _, path := range paths {
		switch name := string(path[1:]); {
		case string(path) == allFiles:
			return d.Files, nil
		case !slices.Contains(d.Files, name):
			return nil, errkind.Invalid.Errorf("the session has no %q to keep", path)
		default:
			files = append(files, name)
		}
	}
	return files, nil
}

// moveStep takes some time, and then calls do with the guest locked.
func (g *fakeGuest) moveStep(ctx context.Context, do func() error) error {
	g.vm.world.delay(50 * time.Millisecond)
	if err := g.lock(ctx, always); err != nil {
		return err
	}
	defer g.unlock()
	return do()
}

func (g *fakeGuest) MeasureMove(ctx context.Context, request *pb.MeasureMoveRequest) (response *pb.MeasureMoveResponse, _ error) {
	err := g.moveStep(ctx, func() error {
		files, err := g.memory.Disk.kept(request.GetKeep())
		info, _ := g.disk.Stat()
		response = &pb.MeasureMoveResponse{Bytes: sizeOf(files), Files: int64(len(files)), FreeBytes: info.Size() - sizeOf(g.memory.Disk.Files), FreeFiles: 1 << 20}
		return err
	})
	return response, err
}

func sizeOf(files []string) int64 {
	if slices.Contains(files, hugeFile) {
		return 10 << 30
	}
	return int64(len(files)) * 4096
}

func (g *fakeGuest) StageMove(ctx context.Context, request *pb.StageMoveRequest) (*pb.StageMoveResponse, error) {
	return &pb.StageMoveResponse{}, g.moveStep(ctx, func() error {
		if request.GetInit() != "" {
			return errkind.Invalid.Errorf("the new image lacks the session's init")
		}
		files, err := g.memory.Disk.kept(request.GetKeep())
		g.memory.Disk.Staged = &stagedMove{request.GetId(), g.vm.describe().Boot.Images[2], files}
		g.flush(true)
		return err
	})
}

func (g *fakeGuest) SettleMove(ctx context.Context, request *pb.SettleMoveRequest) (*pb.SettleMoveResponse, error) {
	return &pb.SettleMoveResponse{}, g.moveStep(ctx, func() error {
		g.memory.Disk.settle(request.GetId())
		g.flush(false)
		return nil
	})
}
