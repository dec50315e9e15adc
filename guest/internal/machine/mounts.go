//go:build linux

package machine

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/space"
	"github.com/waxvm/waxvm/guest/internal/wire"
)

// A mount is one call of mount(2).
type mount struct {
	source, target, fstype string
	flags                  uintptr
	options                string
}

const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

// systemMounts are the init's own. The kernel has mounted /dev.
var systemMounts = []mount{
	{"proc", "/proc", "proc", inert, ""},
	{"sysfs", "/sys", "sysfs", inert, ""},
	{"cgroup2", "/sys/fs/cgroup", "cgroup2", inert, "nsdelegate,favordynmods"},
	{"tmpfs", "/run", "tmpfs", inert, "mode=755"},
}

// deviceMounts become the tenant's /dev. They are the init's because only its mounts can hold devices.
var deviceMounts = []mount{
	{"tmpfs", wire.StagedDev, "tmpfs", unix.MS_NOSUID, fmt.Sprintf("mode=755,size=1m,nr_inodes=1k,uid=%d,gid=%[1]d", space.RootID)},
	{"devpts", wire.StagedPts, "devpts", unix.MS_NOSUID | unix.MS_NOEXEC, fmt.Sprintf("mode=620,ptmxmode=666,gid=%d", space.RootID+ttyGroup)},
}

const ttyGroup = 5

// devices are all that the tenant can open, with their major and minor numbers.
var devices = map[string][2]uint32{
	"null": {1, 3}, "zero": {1, 5}, "full": {1, 7}, "random": {1, 8}, "urandom": {1, 9},
	"tty": {5, 0}, "fuse": {10, 229},
}

var deviceLinks = map[string]string{
	"fd": "/proc/self/fd", "stdin": "/proc/self/fd/0", "stdout": "/proc/self/fd/1", "stderr": "/proc/self/fd/2",
	"ptmx": "pts/ptmx",
}

func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		if err := os.MkdirAll(m.target, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.source, m.target, m.fstype, m.flags, m.options); err != nil {
			return fmt.Errorf("mount %s (%s) on %s: %w", m.source, m.fstype, m.target, err)
		}
	}
	return nil
}

// stageShared makes the directory through which the init and the tenant's shells pass files.
func stageShared() error {
	saveShell := wire.StagedShared + "/" + wire.RoleSaveShell
	return errors.Join(
		mountAll(mount{"tmpfs", wire.StagedShared, "tmpfs", inert, "mode=711,size=8m"}),
		os.WriteFile(saveShell, nil, 0),
		unix.Mount(wire.SealedDir+"/"+wire.Binary, saveShell, "", unix.MS_BIND, ""))
}

func stageDevices() error {
	errs := []error{mountAll(deviceMounts...)}
	for name, number := range devices {
		path := wire.StagedDev + "/" + name
		errs = append(errs,
			unix.Mknod(path, unix.S_IFCHR, int(unix.Mkdev(number[0], number[1]))),
			unix.Chmod(path, 0o666),
			unix.Chown(path, space.RootID, space.RootID))
	}
	for name, target := range deviceLinks {
		path := wire.StagedDev + "/" + name
		errs = append(errs, unix.Symlink(target, path), unix.Lchown(path, space.RootID, space.RootID))
	}
	return errors.Join(errs...)
}
