//go:build linux

package disks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/btrfs"
	"github.com/waxvm/waxvm/guest/internal/wire"
)

// An overlay's upper layer belongs to one image, so a move to another image needs a new layer. A move is staged in
// moves/ID on the session's disk or volume, and nothing outside of that changes until the host has committed to the ID.
// The staged directory has these:
//
//	upper, work   the new layer; in a volume, these are in a subvolume named live
//	docker, ...   an empty directory for each of the wire.ContainerDirs that is not kept
const movesDir = "/moves"

// StageNewImage mounts the image that the session moves to.
func StageNewImage(userNS int) error { return mountImage(newImageDisk, newImageDir, userNS) }

// NewRootHasProgram reports whether path is an executable file in the root that StageMove has mounted.
func NewRootHasProgram(path string) bool { return hasProgram(wire.StagedNewRoot, path) }

// StageMove mounts a new, empty layer over the new image at wire.StagedNewRoot, and calls fill. It returns once the
// layer is safely on the disk. The move will empty the given wire.ContainerDirs. Stage and StageNewImage must have succeeded.
func StageMove(id string, emptied []string, fill func() error) error {
	disk, err := os.Open(filesDir()) // before any write, so that the flush reports each one that has failed
	if err != nil {
		return err
	}
	defer disk.Close()
	staged := movesDir + "/" + id
	if err := makeStagedDirs(filesDir()+staged, emptied); err != nil {
		return err
	}
	if err := mountOverlay(wire.StagedNewRoot, newImageDir, layersDir+staged+layerName()); err != nil {
		return err
	}
	return cmp.Or(fill(), unix.Unmount(wire.StagedNewRoot, 0), flushOrFail(disk))
}

func makeStagedDirs(staged string, emptied []string) error {
	err := os.MkdirAll(staged, 0o755)
	if err == nil && HasVolume() {
		err = btrfs.Create(staged + liveName)
	}
	for _, dir := range emptied {
		err = cmp.Or(err, makeDirs(staged+"/"+path.Base(dir)))
	}
	return cmp.Or(err, makeDirs(staged+layerName()+"/upper", staged+layerName()+"/work"))
}

// SettleMove completes the staged move with that ID, deletes any other, and unmounts the disk. Stage must have succeeded.
func SettleMove(ctx context.Context, id string) error {
	disk, err := os.Open(filesDir())
	if err != nil {
		return err
	}
	if err = unmountRoot(); err == nil {
		err = cmp.Or(settleMoves(ctx, filesDir(), id), flushOrFail(disk))
	}
	disk.Close()
	return cmp.Or(err, UnmountSession())
}

func flushOrFail(disk *os.File) error {
	if err := unix.Syncfs(int(disk.Fd())); err != nil {
		// Not %w: a caller must not take the host's lack of space for this disk's.
		return fmt.Errorf("flush the disk: %s; the host's disk may be full", err.Error())
	}
	return nil
}

// settleMoves completes the move with that ID if it is still staged on a disk. Until ctx ends, it then deletes what that
// move has replaced, and every other move. No overlay may be using the disk.
func settleMoves(ctx context.Context, disk, id string) error {
	if !exists(disk + movesDir) {
		return nil
	}
	if staged := disk + movesDir + "/" + id; id != "" && exists(staged) {
		if err := DropSnapshots(); err != nil { // they belong to the old image
			return err
		}
		for _, step := range renamesOfMove(disk, staged) {
			if err := step.do(); err != nil {
				return fmt.Errorf("complete the move to a new image: %w", err)
			}
		}
	}
	subvolumes, _ := filepath.Glob(disk + movesDir + "/*" + liveName + "*")
	for _, subvolume := range subvolumes {
		_ = btrfs.Delete(subvolume) // this is only quicker than removeTree
	}
	if err := removeTree(ctx, disk+movesDir); err != nil {
		slog.Warn("the next boot will delete the rest of the files that a move has left", "error", err)
	}
	return nil
}

// A rename is one step in completing a move. It is skipped unless the path onlyIf exists.
type rename struct{ from, to, onlyIf string }

// renamesOfMove returns the steps that complete a move. The disk's journal keeps them in order, and wherever
// they were cut short, they can start again from the first.
func renamesOfMove(disk, staged string) (steps []rename) {
	for _, name := range []string{"upper", "work", liveName[1:]} {
		current, next := disk+"/"+name, staged+"/"+name
		steps = append(steps, rename{current, next + ".old", next}, rename{next, current, next})
	}
	for _, dir := range wire.ContainerDirs {
		empty := staged + "/" + path.Base(dir)
		steps = append(steps, rename{disk + wire.StoredContainerDir(dir), empty, empty})
	}
	return append(steps, rename{staged, staged + ".done", staged})
}

func (r rename) do() error {
	if !exists(r.onlyIf) {
		return nil
	}
	if err := unix.Rename(r.from, r.to); err != nil && !errors.Is(err, unix.ENOENT) {
		return &os.LinkError{Op: "rename", Old: r.from, New: r.to, Err: err}
	}
	return nil
}

// exists reports false only if the path is known not to exist.
func exists(path string) bool { return !errors.Is(unix.Access(path, unix.F_OK), unix.ENOENT) }

// HasContainerDir reports whether the session's disk holds one of the wire.ContainerDirs.
func HasContainerDir(dir string) bool {
	return exists(filesDir() + wire.StoredContainerDir(dir))
}

// Free returns the bytes and the inodes that the tenant can still use on the session's disk.
func Free() (bytes, files int64, _ error) {
	if HasVolume() { // which makes inodes as it needs them
		bytes, _ = volumeSpace()
		return bytes, math.MaxInt64, nil
	}
	var disk unix.Statfs_t
	err := unix.Statfs(sessionDir, &disk)
	return int64(disk.Bavail) * blockSize, int64(disk.Ffree), err
}
