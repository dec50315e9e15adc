//go:build linux

package simulation

import (
	"context"
	"encoding/json"
	"os"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/waxvm/waxvm/host/internal/ext4"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const (
	undoneMark   = "undone:"
	noCheckpoint = "has no checkpoint"
	// A disk with this file takes so long to get checkpoints. The host sees no more data on it unless the test pads it.
	manyFiles, manyFilesTake = "many", 3 * time.Minute
)

// A checkpoint has a disk's files as they were before a call, and the IDs of the calls whose work those files show.
type checkpoint struct {
	ID    string
	Files []string
	Done  []string
}

// done returns the IDs of the calls that have ended, and have not been undone.
func (d *diskContents) done() (ids []string) {
	for id, recorded := range d.Calls {
		if recorded != (result{}) && !d.Undone[id] {
			ids = append(ids, id)
		}
	}
	return ids
}

// undoAllBut marks every call as undone, except for some.
func (d *diskContents) undoAllBut(done []string) {
	d.Undone = map[string]bool{}
	for id := range d.Calls {
		if !slices.Contains(done, id) {
			d.Undone[id] = true
		}
	}
}

// convert takes the time that a first boot with checkpoints takes.
func (g *fakeGuest) convert(ctx context.Context, request *pb.BootRequest) error {
	if err := g.lock(ctx, always); err != nil {
		return err
	}
	disk, _ := readDisk(g.disk)
	g.unlock()
	if request.GetCheckpoints() == 0 || disk.Volume || !slices.Contains(disk.Files, manyFiles) {
		return nil
	}
	select {
	case <-time.After(manyFilesTake):
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (g *fakeGuest) startCheckpoints(count int) {
	disk := &g.memory.Disk
	g.memory.Checkpoints, disk.Volume = count, disk.Volume || count > 0
	if count == 0 {
		disk.Checkpoints = nil
	}
}

func (g *fakeGuest) takeCheckpoint(id string) {
	if disk := &g.memory.Disk; g.memory.Checkpoints > 0 {
		disk.Checkpoints = append(disk.Checkpoints, checkpoint{id, slices.Clone(disk.Files), disk.done()})
		disk.Checkpoints = disk.Checkpoints[max(0, len(disk.Checkpoints)-g.memory.Checkpoints):]
	}
}

func (g *fakeGuest) isUndone(id string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.memory.Disk.Undone[id]
}

func (g *fakeGuest) Undo(ctx context.Context, request *pb.UndoRequest) (*pb.UndoResponse, error) {
	g.vm.world.delay(20 * time.Millisecond)
	if err := g.lock(ctx, g.canWrite); err != nil {
		return nil, err
	}
	defer g.unlock()
	disk, undoID := &g.memory.Disk, string(request.GetUndoId())
	if _, repeated := disk.Calls[undoID]; repeated {
		return &pb.UndoResponse{}, nil
	}
	i := slices.IndexFunc(disk.Checkpoints, func(c checkpoint) bool { return c.ID == string(request.GetId()) })
	if i < 0 {
		return nil, errkind.NotFound.Errorf("%q %s", request.GetId(), noCheckpoint)
	}
	target := disk.Checkpoints[i]
	for _, call := range g.memory.Calls {
		g.finish(call, interrupted)
	}
	g.takeCheckpoint(undoID)
	disk.Files = slices.Clone(target.Files)
	disk.undoAllBut(target.Done)
	disk.Calls[undoID] = result{Outcome: pb.Outcome_OUTCOME_EXITED}
	g.flush(true)
	return &pb.UndoResponse{}, nil
}

// changeCopy takes some time, and calls change with the disk's contents. It leaves the disk clean.
func (g *fakeGuest) changeCopy(ctx context.Context, change func(*diskContents)) error {
	g.vm.world.delay(50 * time.Millisecond)
	if err := g.lock(ctx, always); err != nil {
		return err
	}
	defer g.unlock()
	if g.memory.Old {
		return status.Error(codes.Unimplemented, "unknown method")
	}
	if !g.vm.isScratch() || g.memory.Booted && !g.memory.Suspended {
		g.vm.world.fail("the VM of %s is asked to change a disk that is no copy", g.vm.session())
	}
	if !g.memory.Booted {
		disk, err := readDisk(g.disk)
		if err != nil {
			g.vm.world.fail("the copy of a disk is damaged: %v", err)
		}
		g.memory.Disk = disk
	}
	change(&g.memory.Disk)
	g.memory.Disk.Checkpoints = nil
	g.flush(false)
	return nil
}

func (g *fakeGuest) DropCheckpoints(ctx context.Context, _ *pb.DropCheckpointsRequest) (*pb.DropCheckpointsResponse, error) {
	return &pb.DropCheckpointsResponse{}, g.changeCopy(ctx, func(*diskContents) {})
}

func (g *fakeGuest) TakeRecords(ctx context.Context, _ *pb.TakeRecordsRequest) (*pb.TakeRecordsResponse, error) {
	return &pb.TakeRecordsResponse{}, g.changeCopy(ctx, func(disk *diskContents) {
		if g.tookRecords {
			return
		}
		g.tookRecords = true
		file, _ := os.Open(g.third)
		defer file.Close()
		session, err := readDisk(file)
		if err != nil || ext4.IsMounted(file) {
			g.vm.world.fail("the records of %s are taken from a disk that is not clean (%v)", g.third, err)
		}
		done := disk.done()
		disk.Calls = session.Calls
		disk.undoAllBut(done)
	})
}

// hasCheckpoints reports whether there is any checkpoint on the disk in a directory, or in its saved memory.
func (w *world) hasCheckpoints(dir string) bool {
	file, _ := os.Open(w.path(dir + "/disk.img"))
	defer file.Close()
	disk, err := readDisk(file)
	if err != nil {
		w.fail("can't read the disk in %s: %v", dir, err)
	}
	var memory guestMemory
	text, _ := os.ReadFile(w.path(dir + "/memory/ram"))
	_ = json.Unmarshal(text, &memory)
	return len(disk.Checkpoints)+len(memory.Disk.Checkpoints) > 0
}
