//go:build linux

package disks

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/btrfs"
	"github.com/waxvm/waxvm/guest/internal/sysfile"
	"github.com/waxvm/waxvm/guest/internal/wire"
)

const (
	snapshotsDir = volumeDir + "/checkpoints"
	undoPrefix   = volumeDir + "/undo-"
)

// Snapshots are the numbered, read-only snapshots of the tenant's files in the session's volume.
// The type implements checkpoints.Snapshots.
type Snapshots struct{}

// Path returns the directory of a snapshot, or for zero, of the live files.
func (Snapshots) Path(number uint64) string {
	if number == 0 {
		return liveDir
	}
	return snapshotsDir + "/" + strconv.FormatUint(number, 10)
}

// List returns the numbers of the snapshots, in order.
func (Snapshots) List() ([]uint64, error) { return numbered(snapshotsDir + "/") }

// numbered returns, in order, each number that completes the path of a file.
func numbered(prefix string) (numbers []uint64, _ error) {
	dir, start := filepath.Split(prefix)
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if rest, ok := strings.CutPrefix(entry.Name(), start); ok {
			if number, err := strconv.ParseUint(rest, 10, 64); err == nil {
				numbers = append(numbers, number)
			}
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

// Take makes a snapshot of the live files.
func (s Snapshots) Take(number uint64) error { return btrfs.Snapshot(liveDir, s.Path(number), true) }

// Drop deletes a snapshot.
func (s Snapshots) Drop(number uint64) error { return btrfs.Delete(s.Path(number)) }

// Generations describes a snapshot, or the live files as they were at the last flush.
func (s Snapshots) Generations(number uint64) (btrfs.Generations, error) {
	return btrfs.GenerationsOf(s.Path(number))
}

// Reclaim flushes the volume, and returns once the space of the dropped snapshots is free.
func (Snapshots) Reclaim() error { return btrfs.Reclaim(context.Background(), volumeDir) }

// Space returns sizes in bytes. Writes that have not been flushed may take up to promised of what is free.
func (Snapshots) Space() (free, promised, total int64) {
	free, total = volumeSpace()
	text, _ := sysfile.Read("/sys/fs/btrfs/" + volumeUUID + "/allocation/mixed/bytes_may_use")
	promised, _ = strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return free, promised, total
}

// volumeUUID is the UUID of every volume, including those that are stored, so it must not change.
// rootfs/stock/boot reads it from this line, and gives it to the template.
const volumeUUID = "7761786d-766d-4000-8000-766f6c756d65"

// DropSnapshots deletes all of the volume's snapshots, if there is a volume.
func DropSnapshots() error {
	if !HasVolume() {
		return nil
	}
	numbers, err := Snapshots{}.List()
	for _, number := range numbers {
		err = cmp.Or(err, Snapshots{}.Drop(number))
	}
	return err
}

// StageUndo makes a writable copy of a snapshot. The undo's number in the records commits to that copy, and SettleUndo then
// puts it in place of the live files. After a crash, the next boot calls SettleUndo.
func (s Snapshots) StageUndo(number, snapshot uint64) error {
	return withSpare(func() error { return btrfs.Snapshot(s.Path(snapshot), undoDir(number), false) })
}

func undoDir(number uint64) string { return undoPrefix + strconv.FormatUint(number, 10) }

// SettleUndo completes the staged undo, if there is one and it has been committed, or else deletes it.
// No overlay may be mounted.
func SettleUndo(isCommitted func(number uint64) (bool, error)) error {
	if !HasVolume() {
		return nil
	}
	staged, err := numbered(undoPrefix)
	for i := 0; i < len(staged) && err == nil; i++ {
		err = withSpare(func() error { return settleUndo(staged[i], isCommitted) })
	}
	return err
}

func settleUndo(number uint64, isCommitted func(number uint64) (bool, error)) error {
	staged := undoDir(number)
	if exists(liveDir) {
		if committed, err := isCommitted(number); err != nil {
			return err
		} else if !committed {
			return btrfs.Delete(staged)
		}
		if err := forgetUpper(staged); err != nil {
			return err
		}
		if err := btrfs.Delete(liveDir); err != nil {
			return err
		}
	}
	return os.Rename(staged, liveDir)
}

// RestageRoot unmounts the tenant's root, calls change, and mounts the root again. The tenant's namespaces must have ended.
func RestageRoot(change func() error) error {
	// A process that SIGKILL has yet to end may still use the old root.
	if err := unix.Unmount(wire.StagedRoot, unix.MNT_DETACH); err != nil {
		return err
	}
	if err := change(); err != nil {
		return err
	}
	return mountRoot()
}
