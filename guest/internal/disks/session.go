//go:build linux

package disks

import (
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

// maxTidying is how long a boot may spend on deleting the files that a move has left.
const maxTidying = 15 * time.Second

// MountSession mounts the session's disk, and grows its file system if the host has enlarged the disk.
// The disk has size bytes, or the size of its device if that is zero. If move is not empty, it is the ID of a move
// to another image that the host has committed to, and that a crash may have left unfinished.
func MountSession(size int64, move string) error {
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
			return MountSession(size, move)
		}
		slog.Warn("can't grow the file system; after a write error, the disk needs e2fsck first", "error", err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), maxTidying)
	defer cancel()
	if err := settleMoves(ctx, sessionDir, move); err != nil {
		return err
	}
	for _, dir := range []string{sessionDir + "/upper", sessionDir + "/work", RecordsDir} {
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

// Recover replays the journal of the session's disk after a crash, by mounting and unmounting the disk.
func Recover() error {
	if err := mountSession(); err != nil {
		return err
	}
	return unix.Unmount(sessionDir, 0)
}

// Unmount flushes and unmounts the session's disk. If a stuck process keeps the disk busy,
// Unmount fails, but the disk has still been flushed.
func Unmount() error {
	unix.Sync()
	return errors.Join(unix.Unmount(wire.StagedRoot, 0), unix.Unmount(layersDir, 0), unix.Unmount(sessionDir, 0))
}

// Flush writes out what the session's disk has cached. Unlike sync, it can't be held up by a file system of the tenant's.
func Flush() {
	if dir, err := unix.Open(sessionDir, unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
		_ = unix.Syncfs(dir) // a failed write is reported to whoever syncs its file
		unix.Close(dir)
	}
}

// Freeze leaves the session's disk as clean as an unmount would, and blocks all writes until Thaw.
// It fails with EBUSY if the disk is already frozen.
func Freeze() error {
	const freeze = 0xc0045877 // FIFREEZE
	if err := sessionIoctl(freeze); err != nil {
		return fmt.Errorf("freeze the disk: %w", err)
	}
	return nil
}

// Thaw undoes Freeze. It does nothing if the disk is not frozen.
func Thaw() {
	const thaw = 0xc0045878 // FITHAW
	_ = sessionIoctl(thaw)
}

func sessionIoctl(request uint) error {
	dir, err := unix.Open(sessionDir, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return unix.IoctlSetInt(dir, request, 0)
}
