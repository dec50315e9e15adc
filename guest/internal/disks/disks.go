//go:build linux

// Package disks mounts the guest's disks.
//
// The host attaches the disks in a fixed order. One table in this file turns that order into roles, and
// all other code asks for a disk by its role.
//
// The tenant's root is an overlay, with the image as its lower layer and a directory on the session's
// disk as its upper layer. [Stage] mounts that overlay and the tool disks in the init's mount namespace,
// and the tenant's PID 1 later moves them into place. The rest of the session's disk, such as
// [RecordsDir], is out of the tenant's reach. A session with checkpoints has that upper layer in a volume (volume.go).
package disks

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/mount"
	"github.com/waxvm/waxvm/guest/internal/wire"
)

// A role says what a disk is for.
type role int

const (
	sessionDisk  role = iota // the only writable disk: the tenant's changes and the call records
	bootDisk                 // the init's root file system
	imageDisk                // the lower layer of the tenant's root
	toolDisk                 // a read-only tree that the tenant sees at a path of the operator's choice
	newImageDisk             // the image that the session moves to; such a guest has no tool disks
	replacedDisk             // the session's disk, while a restore prepares a copy of a snapshot's; such a guest has no image
)

const readOnly = unix.MS_RDONLY | unix.MS_NODEV

// roles says where the host attaches each disk, and how to mount it. BootRequest, in machine.proto, fixes
// the positions. Only tool disks can be many, and they take consecutive positions.
var roles = [...]struct {
	position int // 0 is /dev/vda
	flags    uintptr
	options  string
}{
	sessionDisk:  {0, unix.MS_NODEV | unix.MS_NOATIME, "noinit_itable,errors=remount-ro"},
	bootDisk:     {position: 1}, // the kernel mounts it
	imageDisk:    {2, readOnly, ""},
	toolDisk:     {3, readOnly, ""},
	newImageDisk: {3, readOnly, ""},
	replacedDisk: {2, readOnly, ""},
}

// device returns the path of the nth disk that has the role, counting from 0.
func (r role) device(n int) string { return fmt.Sprintf("/dev/vd%c", 'a'+roles[r].position+n) }

// mount mounts the nth disk that has the role.
func (r role) mount(n int, target string) error {
	return mount.All(mount.Mount{Source: r.device(n), Target: target, Type: "ext4", Flags: roles[r].flags, Options: roles[r].options})
}

// The init's mount points.
const (
	sessionDir  = "/run/disk"
	layersDir   = wire.StagedLayers // the session's disk or volume again, mapped to the tenant's IDs
	imageDir    = "/run/image"
	newImageDir = "/run/new-image"
)

// RecordsDir is the directory on the session's disk that holds the call records.
const RecordsDir = sessionDir + recordsName

const recordsName = "/records"

// PlainImageDir has the image with its own IDs, as the snapshots have theirs. Only a session with a volume mounts it.
const PlainImageDir = "/run/plain-image"
