//go:build linux

package tenant

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// A mount is a new file system, or a copy of one that the init has staged.
type mount struct {
	target  string
	fstype  string
	options []string
	staged  string
}

const runDir = "/run"

var mounts = []mount{
	{target: "/proc", fstype: "proc"},
	{target: "/sys", fstype: "sysfs"},
	{target: "/sys/fs/cgroup", fstype: "cgroup2"},
	{target: "/dev", staged: wire.StagedDev},
	{target: "/dev/pts", staged: wire.StagedPts},
	{target: "/dev/shm", fstype: "tmpfs", options: []string{"mode=1777"}},
	{target: "/dev/mqueue", fstype: "mqueue"},
	{target: runDir, fstype: "tmpfs", options: []string{"mode=755", "size=20%"}},
	{target: wire.Shared, staged: wire.StagedShared},
	{target: "/run/lock", fstype: "tmpfs", options: []string{"mode=1777", "size=5m"}},
}

// bindRoot covers the staged root with a bind mount of itself. A mount that came from the init is locked in place,
// but the bind mount can become the root.
//
// It must run before any other mount is made. /proc/mounts lists mounts by age, and programs take a later mount to
// cover the earlier ones below its path.
func bindRoot() error {
	return unix.Mount(wire.StagedRoot, wire.StagedRoot, "", unix.MS_BIND, "")
}

// enterRoot makes the overlay the root of the tenant's mount namespace, and drops the init's mounts.
//
// The tenant's mounts are created before the switch, because the kernel allows a new proc or sysfs only
// while an existing one is visible. They are attached after the switch, because their paths are the
// tenant's and may be links.
func enterRoot() (warnings []string, err error) {
	detached := make([]int, len(mounts))
	for i, m := range mounts {
		fd, err := m.open()
		if err != nil {
			return nil, fmt.Errorf("make %s: %w", m.target, err)
		}
		defer unix.Close(fd)
		detached[i] = fd
	}
	if err := pivot(wire.StagedRoot); err != nil {
		return nil, fmt.Errorf("enter the tenant's root: %w", err)
	}
	imageRun, noRun := os.OpenFile(runDir, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0) // before a mount hides it
	if noRun == nil {
		defer imageRun.Close()
	}
	for i, m := range mounts {
		// The tenant may have broken a mount point and then filled its disk. The session must still boot,
		// so that mount is skipped.
		if err := attach(detached[i], m.target); err != nil && !errors.Is(err, unix.ENOSPC) && !errors.Is(err, unix.ENOTDIR) {
			return nil, fmt.Errorf("mount %s: %w", m.target, err)
		}
	}
	if noRun == nil {
		if err := seed(runDir, imageRun); err != nil {
			warnings = append(warnings, fmt.Sprintf("%s lacks some of the image's files: %v", runDir, err))
		}
	}
	if err := os.Mkdir("/tmp", 0o777); err == nil {
		return warnings, os.Chmod("/tmp", 0o777|os.ModeSticky)
	}
	return warnings, nil
}

// linkMountTable makes /etc/mtab a link to the kernel's list of mounts, unless it is a link already.
func linkMountTable() error {
	const mtab = "/etc/mtab"
	if _, err := os.Readlink(mtab); err == nil {
		return nil
	}
	_ = os.Remove(mtab) // an image's own file lists the mounts of the machine that built it
	return os.Symlink("../proc/self/mounts", mtab)
}

// open returns the mount, not yet attached anywhere.
func (m mount) open() (int, error) {
	if m.staged != "" {
		return unix.OpenTree(unix.AT_FDCWD, m.staged, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	}
	fs, err := unix.Fsopen(m.fstype, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer unix.Close(fs)
	for _, option := range append(m.options, "source="+m.fstype) {
		key, value, _ := strings.Cut(option, "=")
		if err := unix.FsconfigSetString(fs, key, value); err != nil {
			return -1, err
		}
	}
	if err := unix.FsconfigCreate(fs); err != nil {
		return -1, err
	}
	return unix.Fsmount(fs, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV)
}

func pivot(root string) error {
	if err := unix.Chdir(root); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return err
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return err
	}
	return unix.Chdir("/")
}

// attach attaches a mount at target. If target is not a directory, attach replaces it with a directory.
func attach(fd int, target string) error {
	if info, err := os.Lstat(target); err != nil || !info.IsDir() {
		_ = os.Remove(target)
		if err := os.MkdirAll(target, 0o755); err != nil {
			return err
		}
	}
	return unix.MoveMount(fd, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH)
}
