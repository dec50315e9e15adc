//go:build linux

package disks

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/mount"
	"github.com/waxvm/waxvm/guest/internal/wire"
)

// Stage mounts each tool disk at its wire.StagedTool, and the tenant's root at wire.StagedRoot.
// File owners are mapped through userNS, so the tenant's root is stored on disk as plain ID 0.
// The toolPaths are where the tenant will see the tool disks. MountSession must have succeeded.
func Stage(toolPaths []string, userNS int) error {
	for i, path := range toolPaths {
		staged := wire.StagedTool(i)
		if err := toolDisk.mount(i, staged); err != nil {
			return fmt.Errorf("the tool disk for %s is not a whole ext4 disk: %w", path, err)
		}
		if err := mount.IDMapped(staged, staged, userNS); err != nil {
			return err
		}
	}
	return stageRoot(userNS)
}

// stageRoot mounts the overlay of the session's changes over the image.
func stageRoot(userNS int) error {
	if err := errors.Join(mountImage(imageDisk, imageDir, userNS), mount.IDMapped(filesDir(), layersDir, userNS)); err != nil {
		return err
	}
	if HasVolume() {
		if err := imageDisk.mount(0, PlainImageDir); err != nil {
			return err
		}
	}
	return mountRoot()
}

// mountRoot mounts that overlay, even if the tenant has filled its disk.
func mountRoot() error {
	overlay := func() error { return mountOverlay(wire.StagedRoot, imageDir, layersDir+layerName()) }
	if !HasVolume() {
		releaseInodesIfShort()
		defer reserveInodes()
		return overlay()
	}
	err := withSpare(overlay)
	if root := new(unix.Statfs_t); err == nil && unix.Statfs(wire.StagedRoot, root) == nil && root.Flags&unix.ST_RDONLY != 0 {
		slog.Error("the disk is so full that the session's files are read-only; grow it with `waxvm update --disk`")
	}
	return err
}

// mountImage mounts the image that has a role, with its owners mapped through userNS.
func mountImage(r role, target string, userNS int) error {
	if err := r.mount(0, target); err != nil {
		return fmt.Errorf("the image is not a whole ext4 disk: %w", err)
	}
	return mount.IDMapped(target, target, userNS)
}

// mountOverlay mounts the layer whose upper and work directories are in changes over an image.
func mountOverlay(target, image, changes string) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	return asTenantOwner(func() error {
		return mount.All(mount.Mount{
			Source: "overlay", Target: target, Type: "overlay",
			// The tenant can't clear these flags, so a device node in an image opens nothing.
			Flags: unix.MS_NODEV | unix.MS_NOATIME,
			// The layers are on two disks. Without xino, a directory's inode number would change whenever the kernel
			// evicts it, which fails tar, and a file would seem to be on another device than its directory.
			Options: "lowerdir=" + image + ",upperdir=" + changes + "/upper,workdir=" + changes + "/work,redirect_dir=on,index=on,xino=on",
		})
	})
}

// reservedInodes are empty files that keep a few inodes from the tenant. Mounting an overlay briefly needs
// free inodes, and ext4 reserves none. Without these, a session that has used every inode could not boot.
var reservedInodes = []string{sessionDir + "/spare-1", sessionDir + "/spare-2", sessionDir + "/spare-3", sessionDir + "/spare-4"}

func reserveInodes() {
	for _, path := range reservedInodes {
		_ = unix.Mknod(path, unix.S_IFREG, 0) // the file usually exists already
	}
}

func releaseInodesIfShort() {
	var disk unix.Statfs_t
	if unix.Statfs(sessionDir, &disk) == nil && disk.Ffree < uint64(len(reservedInodes)) {
		for _, path := range reservedInodes {
			_ = unix.Unlink(path)
		}
	}
}

// asTenantOwner calls do with the init's capabilities, but with the file-system IDs of the tenant's root.
//
// An overlay accesses its layers with the credentials of whoever mounted it. It needs the capabilities to
// rename a directory that came from the image, and the IDs to create files. The IDs also keep it from
// using the disk's reserved blocks.
func asTenantOwner(do func() error) error {
	const noSetuidFixup = 1 << 2 // SECBIT_NO_SETUID_FIXUP
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		err := errors.Join(
			unix.Prctl(unix.PR_SET_SECUREBITS, noSetuidFixup, 0, 0, 0),
			unix.Setfsgid(wire.RootID),
			unix.Setfsuid(wire.RootID))
		if err == nil {
			err = do()
		}
		done <- err
	}()
	return <-done
}

// ImageHasProgram reports whether path is an executable file in the image, ignoring the session's changes.
// Stage must have succeeded.
func ImageHasProgram(path string) bool { return hasProgram(imageDir, path) }

func hasProgram(tree, path string) bool {
	root, err := unix.Open(tree, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(root)
	file, err := unix.Openat2(root, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT})
	if err != nil {
		return false
	}
	defer unix.Close(file)
	var stat unix.Stat_t
	return unix.Fstat(file, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Mode&0o111 != 0
}
