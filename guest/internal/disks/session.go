//go:build linux

package disks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// MountSession mounts the session's disk, and its volume if it has one. It grows them if the host has enlarged the disk.
// The disk has size bytes, or the size of its device if that is zero.
func MountSession(size int64) error {
	blocks, grown, err := prepareSuperblock(sessionDisk.device(0), size)
	if err != nil {
		return err
	}
	if err := mountSession(); err != nil {
		return err
	}
	if grown {
		if err = growFileSystem(sessionDir, blocks); err == nil {
			// Growing also scales up the reserved blocks. Mounting again resets them.
			if err := unix.Unmount(sessionDir, 0); err != nil {
				return err
			}
			return MountSession(size)
		}
		slog.Warn("can't grow the file system; after a write error, the disk needs e2fsck first", "error", err)
	}
	if err := makeDirs(RecordsDir); err != nil || !exists(volumeFile) {
		return err
	}
	if err := mountVolume(volumeFile); err != nil {
		return err
	}
	return finishConversion()
}

// maxTidying is how long a boot may spend on deleting the files that a move has left.
const maxTidying = 15 * time.Second

// PrepareLayer readies the tenant's files for Stage or Convert. If move is not empty, it is the ID of a move to another
// image that the host has committed to, and that a crash may have left unfinished. MountSession must have succeeded.
func PrepareLayer(move string) error {
	ctx, cancel := context.WithTimeout(context.Background(), maxTidying)
	defer cancel()
	if err := settleMoves(ctx, filesDir(), move); err != nil || HasVolume() {
		return err
	}
	return makeDirs(sessionDir+"/upper", sessionDir+"/work")
}

func makeDirs(dirs ...string) error {
	for _, dir := range dirs {
		if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

func mountSession() error {
	if err := sessionDisk.mount(0, sessionDir); err != nil {
		return fmt.Errorf("%w; the disk may need e2fsck", err)
	}
	return nil
}

// FileSystems returns a directory of each file system on the session's disk, in the order in which to flush them.
func FileSystems() []string {
	if HasVolume() {
		return []string{volumeDir, sessionDir}
	}
	return []string{sessionDir}
}

// Recover replays the journal of the session's disk after a crash, by mounting and unmounting the disk.
func Recover() error {
	if err := mountSession(); err != nil {
		return err
	}
	return unix.Unmount(sessionDir, 0)
}

// Unmount undoes Stage and MountSession. If a stuck process keeps the disk busy, Unmount fails, but the disk has still been flushed.
func Unmount() error {
	unix.Sync()
	return errors.Join(unmountRoot(), UnmountSession())
}

func unmountRoot() error { return cmp.Or(unix.Unmount(wire.StagedRoot, 0), unix.Unmount(layersDir, 0)) }

// UnmountSession undoes MountSession.
func UnmountSession() error { return cmp.Or(unmountVolume(), unix.Unmount(sessionDir, 0)) }

// MountReplaced mounts, read-only, the disk that a restore is about to replace. It returns the path of that disk's RecordsDir.
func MountReplaced() (records string, _ error) {
	const dir = "/run/replaced"
	return dir + recordsName, replacedDisk.mount(0, dir)
}

// ReplaceRecords puts a copy of another RecordsDir in place of this disk's.
func ReplaceRecords(other string, copyEntries CopyFunc) error {
	releaseInodesIfShort()
	defer reserveInodes()
	if err := cmp.Or(removeTree(context.Background(), RecordsDir), syncFS(sessionDir)); err != nil {
		return err
	}
	if !exists(other) { // its session has never booted
		return makeDirs(RecordsDir)
	}
	return copyEntries(other+"/..", sessionDir, recordsName[1:])
}
