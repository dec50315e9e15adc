//go:build linux

package disks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/btrfs"
	"github.com/waxvm/waxvm/guest/internal/mount"
)

// A session that has had checkpoints keeps the tenant's files in its volume: a btrfs file system in one sparse file of its
// disk. The records stay outside. The volume has these:
//
//	live/           a subvolume with the overlay's upper and work
//	checkpoints/N/  read-only snapshots of live
//	undo-N/         a subvolume that is about to replace live
//	containers/     as on a disk without a volume, and so is moves/
//	spare           space that the tenant can't take
const (
	volumeFile = sessionDir + "/volume"
	volumeDir  = "/run/volume"
	liveName   = "/live"
	liveDir    = volumeDir + liveName
	spareFile  = volumeDir + "/spare"
)

// volumeDevice is the loop device of the volume while that is mounted, and is otherwise empty.
var volumeDevice string

// HasVolume reports whether the session's files are in a volume. MountSession must have succeeded.
func HasVolume() bool { return volumeDevice != "" }

// filesDir returns the top of the file system that holds the tenant's files.
func filesDir() string {
	if HasVolume() {
		return volumeDir
	}
	return sessionDir
}

// layerName returns the path of the directory that has upper and work, from filesDir or from a staged move.
func layerName() string {
	if HasVolume() {
		return liveName
	}
	return ""
}

// mountVolume mounts the volume that is in a file, through a loop device that ends with the mount.
func mountVolume(file string) error {
	device, err := attachLoop(file)
	if err != nil {
		return fmt.Errorf("attach the session's volume: %w; the guest's kernel needs loop devices", err)
	}
	defer device.Close()
	// As on ext4, data has no checksums. Freed blocks are discarded all at once, by Trim.
	err = mount.All(mount.Mount{
		Source: device.Name(), Target: volumeDir, Type: "btrfs", Flags: unix.MS_NODEV | unix.MS_NOATIME, Options: "nodatasum,nodiscard",
	})
	if err == nil {
		volumeDevice = device.Name()
	}
	return err
}

func attachLoop(file string) (*os.File, error) {
	backing, err := os.OpenFile(file, os.O_RDWR|unix.O_DIRECT, 0) // so that no page is cached twice
	if err != nil {
		return nil, err
	}
	defer backing.Close()
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return nil, err
	}
	defer control.Close()
	number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return nil, err
	}
	device, err := os.OpenFile(fmt.Sprint("/dev/loop", number), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	config := &unix.LoopConfig{
		Fd: uint32(backing.Fd()), Size: blockSize, Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_DIRECT_IO | unix.LO_FLAGS_AUTOCLEAR},
	}
	if err := unix.IoctlLoopConfigure(int(device.Fd()), config); err != nil {
		return nil, errors.Join(err, device.Close())
	}
	return device, nil
}

// Trim frees the larger unused parts of the volume's file, if there is one, so that the host can take those back.
// The disk must not be frozen.
func Trim() {
	if !HasVolume() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	_ = btrfs.Reclaim(ctx, volumeDir) // a later Trim gets the rest
	if err := btrfs.Trim(volumeDir, 64<<10); err != nil {
		slog.Warn("can't give back the volume's free space", "error", err)
	}
}

func unmountVolume() error {
	if !HasVolume() {
		return nil
	}
	Trim()
	if err := unix.Unmount(volumeDir, 0); err != nil {
		return err
	}
	volumeDevice = ""
	return nil
}

// growVolume gives the mounted volume, which is in a file, all the room that the disk can promise it. Btrfs can't bear
// to find that a block is not there, so the volume never gets the disk's reserve, or a margin for ext4's own needs.
func growVolume(file string) error {
	var disk, volume unix.Statfs_t
	var stat unix.Stat_t
	if err := cmp.Or(unix.Statfs(sessionDir, &disk), unix.Statfs(volumeDir, &volume), unix.Stat(file, &stat)); err != nil {
		return err
	}
	const step = 4 << 20
	size := max(stat.Size, (stat.Blocks*512+(int64(disk.Bavail)-int64(disk.Blocks/64))*blockSize)/step*step)
	if size <= int64(volume.Blocks)*blockSize+step {
		return nil
	}
	device, err := os.Open(volumeDevice)
	if err != nil {
		return err
	}
	defer device.Close()
	if err := cmp.Or(unix.Truncate(file, size), syncFS(sessionDir)); err != nil {
		return err
	}
	return cmp.Or(unix.IoctlSetInt(int(device.Fd()), unix.LOOP_SET_CAPACITY, 0), btrfs.Grow(volumeDir))
}

// volumeSpace returns how many bytes of the volume can still be used, and its size.
func volumeSpace() (free, total int64) {
	var volume unix.Statfs_t
	_ = unix.Statfs(volumeDir, &volume) // can't fail while the volume is mounted
	// Of these two, only Bfree leaves out what btrfs keeps for itself, which grows with the number of files.
	return int64(min(volume.Bavail, volume.Bfree)) * blockSize, int64(volume.Blocks) * blockSize
}

// withSpare calls do with the volume's spare space free, if the volume is nearly full. Otherwise an overlay would mount
// read-only there, and the tenant could delete nothing. No process of the tenant's may be running.
func withSpare(do func() error) error {
	free, total := volumeSpace()
	size := min(max(total/256, 8<<20), 64<<20)
	if free < 4*size && unix.Unlink(spareFile) == nil { // a full volume still reports a few MiB as free
		_ = syncFS(volumeDir) // if this fails, so does do
	}
	defer fillSpare(size)
	return do()
}

// fillSpare grows the spare file towards a size, as far as there is room.
func fillSpare(size int64) {
	const step = 1 << 20
	spare, err := os.OpenFile(spareFile, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return
	}
	defer spare.Close()
	for end, err := spare.Seek(0, io.SeekEnd); end < size && err == nil; end += step {
		err = unix.Fallocate(int(spare.Fd()), 0, end, step)
	}
}

// Scrub frees each block of the volume's file that no file of the volume needs, so that a copy of the disk has no deleted
// data. It leaves the volume frozen.
func Scrub(ctx context.Context) error {
	if !HasVolume() {
		return nil
	}
	file, err := os.OpenFile(volumeFile, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	exists(liveDir) // the first lookup deletes the files that a crash left open and nameless
	if err := cmp.Or(btrfs.Reclaim(ctx, volumeDir), btrfs.Trim(volumeDir, 0)); err != nil {
		return err
	}
	if err := sendRequest(volumeDir, freeze); err != nil {
		return err
	}
	return btrfs.DeadRanges(volumeDir, func(offset, length int64) error {
		return unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, length)
	})
}
