//go:build linux

package machine

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/space"
	"github.com/waxvm/waxvm/guest/internal/wire"
)

// The host attaches the session's disk, then the boot image, which is the init's root, then the image.
const (
	sessionDevice = "/dev/vda"
	imageDevice   = "/dev/vdc"

	diskDir    = "/run/disk"
	recordsDir = diskDir + "/records"
	layersDir  = "/run/layers" // the session's disk again, with the tenant's ids
	imageDir   = "/run/image"
)

var sessionMount = mount{sessionDevice, diskDir, "ext4", unix.MS_NODEV | unix.MS_NOATIME, "noinit_itable,errors=remount-ro"}

// recoverSessionDisk leaves the disk clean after a crash: to mount it replays its journal.
func recoverSessionDisk() error {
	if err := mountAll(sessionMount); err != nil {
		return fmt.Errorf("%w; the disk may need e2fsck", err)
	}
	return unix.Unmount(diskDir, 0)
}

// mountSessionDisk mounts the writable disk, and grows its file system if the host has grown the disk.
func mountSessionDisk() error {
	blocks, grown, err := prepareSuperblock(sessionDevice)
	if err != nil {
		return err
	}
	if err := mountAll(sessionMount); err != nil {
		return fmt.Errorf("%w; the disk may need e2fsck", err)
	}
	if grown {
		if err = growFileSystem(diskDir, blocks); err == nil {
			// Growing scales the reserve up too, so start again to set it back.
			if err := unix.Unmount(diskDir, 0); err != nil {
				return err
			}
			return mountSessionDisk()
		}
		slog.Warn("the disk keeps its size; if it has met a write error, it needs e2fsck first", "error", err)
	}
	for _, dir := range []string{diskDir + "/upper", diskDir + "/work", recordsDir} {
		if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// stageRoot mounts the tenant's root: the session's changes over the image. Both layers are seen
// through the tenant's id map, so that on disk its root is plain 0.
func stageRoot(userNS int) error {
	if err := mountAll(mount{imageDevice, imageDir, "ext4", unix.MS_RDONLY | unix.MS_NODEV, ""}); err != nil {
		return fmt.Errorf("the image is not a whole ext4 disk: %w", err)
	}
	if err := errors.Join(mountMapped(imageDir, imageDir, userNS), mountMapped(diskDir, layersDir, userNS)); err != nil {
		return err
	}
	if err := os.MkdirAll(wire.StagedRoot, 0o755); err != nil {
		return err
	}
	releaseSpareInodes()
	defer holdSpareInodes()
	// The flags are locked for the tenant, so a device node in an image opens nothing.
	return asTenantOwner(func() error {
		return mountAll(mount{"overlay", wire.StagedRoot, "overlay", unix.MS_NODEV | unix.MS_NOATIME,
			"lowerdir=" + imageDir + ",upperdir=" + layersDir + "/upper,workdir=" + layersDir + "/work,redirect_dir=on,index=on"})
	})
}

// Mounting an overlay takes a few inodes for a moment, and ext4 reserves none. These empty files hold
// some back, so that a session whose tenant has used up the rest still boots.
var spareInodes = []string{diskDir + "/spare-1", diskDir + "/spare-2", diskDir + "/spare-3", diskDir + "/spare-4"}

func holdSpareInodes() {
	for _, path := range spareInodes {
		_ = unix.Mknod(path, unix.S_IFREG, 0) // most often it is there already
	}
}

// releaseSpareInodes frees them if the disk is short.
func releaseSpareInodes() {
	var disk unix.Statfs_t
	if unix.Statfs(diskDir, &disk) == nil && disk.Ffree < uint64(len(spareInodes)) {
		for _, path := range spareInodes {
			_ = unix.Unlink(path)
		}
	}
}

// mountMapped mounts source again at target, with the ids of a user namespace.
func mountMapped(source, target string, userNS int) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err == nil {
		defer unix.Close(tree)
		err = unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(userNS)})
	}
	if err == nil {
		err = unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	if err != nil {
		return fmt.Errorf("map the ids of %s: %w", source, err)
	}
	return nil
}

// asTenantOwner calls do with the init's capabilities, but owning files as the tenant's root does.
// An overlay acts on its layers as whoever mounted it. It needs those capabilities to rename a directory
// from the image, and those ids to create anything; they also keep it out of the disk's reserve.
func asTenantOwner(do func() error) error {
	const noSetuidFixup = 1 << 2
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		err := errors.Join(
			unix.Prctl(unix.PR_SET_SECUREBITS, noSetuidFixup, 0, 0, 0),
			unix.Setfsgid(space.RootID),
			unix.Setfsuid(space.RootID))
		if err == nil {
			err = do()
		}
		done <- err
	}()
	return <-done
}

// unmountDisks leaves the session's disk clean, or at least flushed if a stuck process holds it.
func unmountDisks() error {
	unix.Sync()
	return errors.Join(unix.Unmount(wire.StagedRoot, 0), unix.Unmount(layersDir, 0), unix.Unmount(diskDir, 0))
}
