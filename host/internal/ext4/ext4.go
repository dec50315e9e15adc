//go:build linux

// Package ext4 trims and copies a session's disk. It reads the file system itself, because Firecracker tells
// neither which blocks a guest has freed nor which it has written. Deleted data can remain in two places: in free
// blocks, which the bitmaps show, and in the blocks that a file has allocated but not written, which its inode shows.
// The inodes also show which files have changed during a copy.
//
// A guest that falsifies those structures harms only its own disk, and the copies of that disk. It can't keep the
// host reading either, because the number of reads is bounded by the data in the disk's file.
package ext4

import (
	"context"
	"encoding/binary"
	"hash/crc32"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// The geometry of every session's disk.
const (
	blockSize      = 4096
	groupBlocks    = 8 * blockSize
	descriptorSize = 64
	inodeSize      = 256
)

// groupFlagsAt is the offset of the flags in a group's descriptor.
const groupFlagsAt = 0x12

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Trim punches a hole for each free block of a disk. Nothing else may write to the disk meanwhile. The time
// depends on how much data the disk has, not on its size or on the number of its files.
func Trim(disk *os.File) error {
	data, err := dataBlocks(disk)
	if err != nil {
		return err
	}
	return punch(disk, data.without(readSuperblock(disk).inUse(data)))
}

func punch(disk *os.File, blocks blockSet) error {
	return blocks.extents(disk, func(start, end int64) error {
		const mode = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE
		return os.NewSyscallError("punch a hole", unix.Fallocate(int(disk.Fd()), mode, start, end-start))
	})
}

// UsedExtents calls visit with the bounds of each part of a disk that is neither a hole, free nor unwritten, in order.
func UsedExtents(disk *os.File, visit func(start, end int64) error) error {
	_, live, err := liveBlocks(context.Background(), disk)
	if err != nil {
		return err
	}
	return live.extents(disk, visit)
}

// liveBlocks returns the blocks of a disk that are not holes, and those of them that are neither free nor unwritten.
func liveBlocks(ctx context.Context, disk *os.File) (data, live blockSet, err error) {
	if data, err = dataBlocks(disk); err != nil {
		return nil, nil, err
	}
	live, err = readSuperblock(disk).toCopy(ctx, data, nil, nil)
	return data, live, err
}

// IsMounted reports whether a disk's journal needs recovery, because its last guest neither unmounted nor froze
// it.
func IsMounted(disk io.ReaderAt) bool { return readSuperblock(disk).mounted }

// Size returns how many bytes a disk's file system has, or zero if its superblock is damaged.
func Size(disk io.ReaderAt) int64 { return readSuperblock(disk).blocks * blockSize }

type fileSystem struct {
	disk       io.ReaderAt
	blocks     int64
	mounted    bool   // its journal needs recovery
	clean      bool   // it is not mounted and has met no error, so its bitmaps are right
	seed       uint32 // of its checksums
	scattered  bool   // it has grown, so some group descriptors are stored with their groups
	contiguous int64  // if scattered, how many blocks of descriptors still follow the superblock

	inodeSize   int64
	groupInodes int64
	firstInode  int64 // those before it are the file system's own
}

func readSuperblock(disk io.ReaderAt) *fileSystem {
	const (
		blocksAt, logBlockSizeAt, groupBlocksAt, magicAt, stateAt      = 0x04, 0x18, 0x20, 0x38, 0x3a
		featuresAt, uuidAt, descriptorSizeAt, contiguousAt, checksumAt = 0x60, 0x68, 0xfe, 0x104, 0x3fc
		groupInodesAt, firstInodeAt, inodeSizeAt                       = 0x28, 0x54, 0x58

		valid                     = 1
		needsRecovery, metaGroups = 0x04, 0x10
	)
	super := make([]byte, 1024)
	_, _ = disk.ReadAt(super, 1024) // a failed read fails the checksum
	if le.Uint32(super[checksumAt:]) != ^crc32.Checksum(super[:checksumAt], castagnoli) || le.Uint16(super[magicAt:]) != unix.EXT4_SUPER_MAGIC ||
		le.Uint32(super[logBlockSizeAt:]) != 2 || le.Uint32(super[groupBlocksAt:]) != groupBlocks || le.Uint16(super[descriptorSizeAt:]) != descriptorSize {
		return &fileSystem{}
	}
	features := le.Uint32(super[featuresAt:])
	return &fileSystem{
		disk: disk, blocks: int64(le.Uint32(super[blocksAt:])), seed: crc32.Checksum(super[uuidAt:][:16], castagnoli),
		mounted: features&needsRecovery != 0, clean: features&needsRecovery == 0 && le.Uint16(super[stateAt:]) == valid,
		scattered: features&metaGroups != 0, contiguous: int64(le.Uint32(super[contiguousAt:])),
		inodeSize: int64(le.Uint16(super[inodeSizeAt:])), groupInodes: int64(le.Uint32(super[groupInodesAt:])), firstInode: int64(le.Uint32(super[firstInodeAt:])),
	}
}

// inUse returns the blocks of a set that are not free. No block counts as free on a disk that was neither unmounted
// nor frozen, or in a group with a bad checksum.
func (f *fileSystem) inUse(blocks blockSet) blockSet {
	blocks = blocks.clone()
	for group, bitmap := range blocks {
		if f.clean && group*groupBlocks < f.blocks {
			for i, used := range f.readBitmap(group) {
				bitmap[i] &= used
			}
		}
	}
	return blocks
}

// readBitmap returns a group's block bitmap, or nil if it can't be trusted.
func (f *fileSystem) readBitmap(group int64) []byte {
	const (
		sumLowAt, sumHighAt = 0x18, 0x38

		uninitialized = 0x02
	)
	descriptor, bitmap := f.readDescriptor(group), make([]byte, blockSize)
	if descriptor == nil || le.Uint16(descriptor[groupFlagsAt:])&uninitialized != 0 {
		return nil
	}
	_, _ = f.disk.ReadAt(bitmap, int64(le.Uint32(descriptor))*blockSize) // a failed read fails the checksum
	if uint32(le.Uint16(descriptor[sumHighAt:]))<<16|uint32(le.Uint16(descriptor[sumLowAt:])) != f.checksum(bitmap) {
		return nil
	}
	return bitmap
}

// readDescriptor returns a group's descriptor, or nil if it fails its checksum.
func (f *fileSystem) readDescriptor(group int64) []byte {
	const checksumAt = 0x1e
	descriptor := make([]byte, descriptorSize)
	_, _ = f.disk.ReadAt(descriptor, f.descriptorAt(group)) // a failed read fails the checksum
	sum := le.Uint16(descriptor[checksumAt:])
	le.PutUint16(descriptor[checksumAt:], 0)
	if sum != uint16(f.checksum(append(le.AppendUint32(nil, uint32(group)), descriptor...))) {
		return nil
	}
	return descriptor
}

func (f *fileSystem) checksum(data []byte) uint32 { return ^crc32.Update(f.seed, castagnoli, data) }

func (f *fileSystem) descriptorAt(group int64) int64 {
	const perBlock = blockSize / descriptorSize
	block := 1 + group/perBlock
	if f.scattered && group >= perBlock && group/perBlock >= f.contiguous {
		block = group / perBlock * perBlock * groupBlocks
	}
	return block*blockSize + group%perBlock*descriptorSize
}
