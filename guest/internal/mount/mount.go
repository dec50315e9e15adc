//go:build linux

// Package mount mounts file systems in the init's mount namespace.
package mount

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// A Mount holds the arguments of one mount(2).
type Mount struct {
	Source, Target, Type string
	Flags                uintptr
	Options              string
}

// All performs the mounts in order, and creates each target directory that is missing.
func All(mounts ...Mount) error {
	for _, m := range mounts {
		if err := os.MkdirAll(m.Target, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.Source, m.Target, m.Type, m.Flags, m.Options); err != nil {
			return fmt.Errorf("mount %s (%s) on %s: %w", m.Source, m.Type, m.Target, err)
		}
	}
	return nil
}

// IDMapped bind-mounts source at target, with file owners mapped through a user namespace.
// A file that root owns on disk then belongs to the root of that namespace.
func IDMapped(source, target string, userNS int) error {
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
