//go:build linux

package disks

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	blockSize = 4096
	// reserve is the space on the session's disk that the tenant can't fill. The call records fit in it.
	reserve = 96 << 20
)

// prepareSuperblock sets the reserved blocks of an unmounted disk. It returns the disk's size in blocks,
// and whether the disk is larger than its file system. It relies on the host to make disks of whole block
// groups, with fewer than 2^32 blocks.
func prepareSuperblock(path string, diskSize int64) (blocks uint64, grown bool, err error) {
	const offset, size = 1024, 1024
	const blocksAt, reservedAt, magicAt, checksumAt = 0x04, 0x08, 0x38, 0x3fc
	device, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return 0, false, err
	}
	defer device.Close()
	le := binary.LittleEndian
	super := make([]byte, size)
	if _, err := device.ReadAt(super, offset); err != nil || le.Uint16(super[magicAt:]) != unix.EXT4_SUPER_MAGIC {
		return 0, false, errors.New("it has no ext4 superblock; it may need e2fsck")
	}
	if le.Uint32(super[reservedAt:]) != reserve/blockSize {
		le.PutUint32(super[reservedAt:], reserve/blockSize)
		le.PutUint32(super[checksumAt:], checksum(super[:checksumAt]))
		if _, err := device.WriteAt(super, offset); err != nil {
			return 0, false, err
		}
	}
	if diskSize == 0 {
		diskSize, err = device.Seek(0, io.SeekEnd)
	}
	blocks = uint64(diskSize) / blockSize
	return blocks, blocks > uint64(le.Uint32(super[blocksAt:])), err
}

// checksum is ext4's CRC-32C. For so few bytes, package crc32 would spend longer building its tables.
func checksum(data []byte) uint32 {
	sum := ^uint32(0)
	for _, b := range data {
		sum ^= uint32(b)
		for range 8 {
			sum = sum>>1 ^ sum&1*crc32.Castagnoli
		}
	}
	return sum
}

// growFileSystem grows the file system that is mounted at dir to the given number of blocks.
func growFileSystem(dir string, blocks uint64) error {
	const resizeFS = 0x40086610 // EXT4_IOC_RESIZE_FS
	root, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, root.Fd(), resizeFS, uintptr(unsafe.Pointer(&blocks))); errno != 0 {
		return fmt.Errorf("grow the file system to %d bytes: %w", blocks*blockSize, errno)
	}
	return nil
}
