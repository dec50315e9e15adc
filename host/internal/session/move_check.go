//go:build linux

package session

import (
	"context"

	"github.com/waxvm/waxvm/host/internal/printable"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// errUnknownInit refuses to end a session's processes for a move that may yet fail for want of its init.
// Only the VM that does the move can look into the new image.
func errUnknownInit(init string) error {
	return errkind.Invalid.Errorf("the new image doesn't name %q as its init, and can be searched for it only while the session is asleep; "+
		"put the session to sleep and try again, or first set the init to none", init)
}

// measure returns how many bytes a copy of the kept paths takes. It fails if the paths can't be kept, or if the
// session's disk has no room for that copy.
func (m *move) measure(ctx context.Context, vm *activeVM) (int64, error) {
	need, err := vm.MeasureMove(ctx, m.From.Disk, &pb.MeasureMoveRequest{Keep: rpc.Bytes(m.Keep)})
	if err != nil {
		return 0, err
	}
	// The guest reports on the disk as it is now. An update may have asked for a larger one, from the next cold boot on.
	if size := m.dir.DiskSize() + shortfall(need); size > max(m.From.Disk, m.dir.DiskSize()) {
		return 0, errkind.Exhausted.Errorf("a move needs room on the session's disk for a second copy of what it keeps, which is %s in %d files, "+
			"and the disk has room for %s in %d; grow it with `waxvm update %s --disk %s`, or keep less",
			printable.RoundedSize(bounded(need.GetBytes())), need.GetFiles(), printable.RoundedSize(bounded(need.GetFreeBytes())), need.GetFreeFiles(),
			m.name, printable.Size((size+state.DiskUnit-1)/state.DiskUnit*state.DiskUnit))
	}
	return bounded(need.GetBytes()), nil
}

// shortfall returns how many bytes a disk must grow by for a move to fit, or zero.
func shortfall(need *pb.MeasureMoveResponse) int64 {
	const (
		spareBytes, spareFiles = 4 << 20, 64 // for the new layer's own directories, and the parents of the kept paths
		overhead               = 32          // one part in so many of the added space goes to the file system's own tables
	)
	bytes := bounded(need.GetBytes()) + spareBytes - bounded(need.GetFreeBytes())
	files := bounded(need.GetFiles()) + spareFiles - bounded(need.GetFreeFiles())
	return max(0, bytes+bytes/overhead, files*state.BytesPerInode)
}

// bounded makes a guest's figure safe for arithmetic.
func bounded(figure int64) int64 { return min(max(figure, 0), 1<<44) }
