//go:build linux

package machine

import (
	"errors"
	"fmt"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/disks"
	"github.com/waxvm/waxvm/guest/internal/mount"
	"github.com/waxvm/waxvm/guest/internal/wire"
	"github.com/waxvm/waxvm/proto/protocol"
)

const restricted = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

// systemMounts are the init's own mounts. The kernel has already mounted /dev.
var systemMounts = []mount.Mount{
	{Source: "proc", Target: "/proc", Type: "proc", Flags: restricted},
	{Source: "sysfs", Target: "/sys", Type: "sysfs", Flags: restricted},
	{Source: "cgroup2", Target: "/sys/fs/cgroup", Type: "cgroup2", Flags: restricted, Options: "nsdelegate,favordynmods"},
	{Source: "tmpfs", Target: "/run", Type: "tmpfs", Flags: restricted, Options: "mode=755"},
}

// deviceMounts become the tenant's /dev. The init makes them, because device nodes don't work on a file
// system that was mounted in a user namespace.
var deviceMounts = []mount.Mount{
	{
		Source: "tmpfs", Target: wire.StagedDev, Type: "tmpfs", Flags: unix.MS_NOSUID,
		Options: fmt.Sprintf("mode=755,size=1m,nr_inodes=1k,uid=%d,gid=%[1]d", wire.RootID),
	},
	{
		Source: "devpts", Target: wire.StagedPts, Type: "devpts", Flags: unix.MS_NOSUID | unix.MS_NOEXEC,
		Options: fmt.Sprintf("mode=620,ptmxmode=666,gid=%d", wire.RootID+ttyGroup),
	},
}

const ttyGroup = 5

// devices are the only devices that the tenant can open, with their major and minor numbers.
var devices = map[string][2]uint32{
	"null": {1, 3}, "zero": {1, 5}, "full": {1, 7}, "random": {1, 8}, "urandom": {1, 9},
	"tty": {5, 0}, "fuse": {10, 229}, "net/tun": {10, 200},
}

var deviceLinks = map[string]string{
	"fd": "/proc/self/fd", "stdin": "/proc/self/fd/0", "stdout": "/proc/self/fd/1", "stderr": "/proc/self/fd/2",
	"ptmx": "pts/ptmx",
}

// stageShared creates the directory that the init shares with the tenant. It holds the gateway's
// certificate and tokens, the reports of named shells, the code that writes those reports, and waxvm-ssh.
//
// The file system has no size limit, so that one report can't take the space of another. What the tenant writes there
// counts against the tenant's memory limit.
func stageShared() error {
	return errors.Join(
		mount.All(mount.Mount{Source: "tmpfs", Target: wire.StagedShared, Type: "tmpfs", Flags: restricted, Options: "mode=711,size=0"}),
		shareProgram("/waxvm-ssh", path.Base(protocol.SSHProgram)))
}

// shareProgram puts a program of the boot image in the shared directory. The tenant sees it only if its mounts are made later.
func shareProgram(program, name string) error {
	shared := wire.StagedShared + "/" + name
	return errors.Join(os.WriteFile(shared, nil, 0), unix.Mount(program, shared, "", unix.MS_BIND, ""))
}

// stageContainers prepares the directories of container engines, and waxvm-runc under the name of each runtime.
func stageContainers() error {
	disks.MakeContainerDirs()
	return errors.Join(shareProgram("/waxvm-runc", "runc"), shareProgram("/waxvm-runc", "crun"))
}

// stageDevices creates the tenant's /dev.
func stageDevices() error {
	const netDir = wire.StagedDev + "/net"
	errs := []error{mount.All(deviceMounts...), os.Mkdir(netDir, 0o755), unix.Chown(netDir, wire.RootID, wire.RootID)}
	for name, number := range devices {
		path := wire.StagedDev + "/" + name
		errs = append(errs,
			unix.Mknod(path, unix.S_IFCHR, int(unix.Mkdev(number[0], number[1]))),
			unix.Chmod(path, 0o666),
			unix.Chown(path, wire.RootID, wire.RootID))
	}
	for name, target := range deviceLinks {
		path := wire.StagedDev + "/" + name
		errs = append(errs, unix.Symlink(target, path), unix.Lchown(path, wire.RootID, wire.RootID))
	}
	return errors.Join(errs...)
}
