//go:build linux

// Package btrfs makes the system calls that manage a mounted btrfs file system. They need the init's capabilities.
//
// A subvolume is a directory with a tree of its own. A snapshot is a subvolume that starts by sharing all of
// another's tree. Changes reach the disk in transactions, whose numbers are called generations.
package btrfs

import (
	"io/fs"
	"os"
	"path"
	"unsafe"

	"golang.org/x/sys/unix"
)

// These are from linux/btrfs.h, and are the same on amd64 and arm64.
const (
	iocResize         = 0x50009403
	iocSync           = 0x9408
	iocSubvolCreate   = 0x5000940e
	iocSnapDestroy    = 0x5000940f
	iocTreeSearchV2   = 0xc0709411
	iocSnapCreateV2   = 0x50009417
	iocGetSubvolInfo  = 0x81f8943c
	iocTrim           = 0xc0185879 // FITRIM
	readOnlySubvolume = 1 << 1
)

// nameArgs is struct btrfs_ioctl_vol_args.
type nameArgs struct {
	_    int64
	name [4088]byte
}

func withName(name string) unsafe.Pointer {
	args := new(nameArgs)
	copy(args.name[:], name)
	return unsafe.Pointer(args)
}

// ioctlAt makes a request of a directory. An error names the operation and the subject.
func ioctlAt(dir string, request uintptr, args unsafe.Pointer, op, subject string) error {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(fd)
		err = ioctl(fd, request, args)
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: subject, Err: err}
	}
	return nil
}

func ioctl(fd int, request uintptr, args unsafe.Pointer) error {
	for {
		switch _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(args)); errno {
		case 0:
			return nil
		case unix.EINTR:
		default:
			return errno
		}
	}
}

// Create makes an empty subvolume.
func Create(subvolume string) error {
	return ioctlAt(path.Dir(subvolume), iocSubvolCreate, withName(path.Base(subvolume)), "create", subvolume)
}

// Snapshot makes target a snapshot of source, with all that has been written there. It is on the disk when Snapshot returns.
func Snapshot(source, target string, readOnly bool) error {
	from, err := os.Open(source)
	if err != nil {
		return err
	}
	defer from.Close()
	args := &struct { // btrfs_ioctl_vol_args_v2
		source   int64
		_, flags uint64
		_        [4]uint64
		name     [4040]byte
	}{source: int64(from.Fd())}
	if readOnly {
		args.flags = readOnlySubvolume
	}
	copy(args.name[:], path.Base(target))
	return ioctlAt(path.Dir(target), iocSnapCreateV2, unsafe.Pointer(args), "make the snapshot", target)
}

// Delete removes a subvolume at once, whatever it holds. The kernel frees its blocks later; see [Reclaim].
func Delete(subvolume string) error {
	return ioctlAt(path.Dir(subvolume), iocSnapDestroy, withName(path.Base(subvolume)), "delete", subvolume)
}

// Generations say when a subvolume was made, and when a file in it last changed.
type Generations struct{ Created, Changed uint64 }

// GenerationsOf describes a subvolume as it was at the last sync.
func GenerationsOf(subvolume string) (Generations, error) {
	var info struct { // btrfs_ioctl_get_subvol_info_args
		_                  [344]byte
		ctransid, otransid uint64
		_                  [144]byte
	}
	err := ioctlAt(subvolume, iocGetSubvolInfo, unsafe.Pointer(&info), "describe", subvolume)
	return Generations{Created: info.otransid, Changed: info.ctransid}, err
}

// Grow makes the file system that is mounted at top fill its device.
func Grow(top string) error { return ioctlAt(top, iocResize, withName("max"), "grow", top) }

// Trim tells the device to discard each run of free blocks that has at least minSize bytes.
func Trim(top string, minSize uint64) error {
	span := struct{ start, length, minSize uint64 }{0, 1<<64 - 1, minSize}
	return ioctlAt(top, iocTrim, unsafe.Pointer(&span), "trim", top)
}
