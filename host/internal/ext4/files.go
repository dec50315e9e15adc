//go:build linux

package ext4

import (
	"context"
	"hash/crc32"
	"hash/maphash"
	"iter"

	"golang.org/x/sys/unix"
)

// maxFiles bounds the memory of a set of fingerprints. Files beyond it always count as changed.
const maxFiles = 2 << 20

// Fingerprints has a hash of each regular file's inode and extents, by inode number.
//
// The guest's kernel sets a file's ctime whenever the file is written, and no program can set it back. That includes
// the first write through a mapping after a freeze, because a freeze write-protects every mapped page. So a file
// that has the same fingerprint at two freezes has the same data in the same blocks. That holds only if the guest's
// clock ticked during the first freeze, since otherwise a later write could store the same ctime again.
type fingerprints map[int64]uint64

var fingerprintSeed = maphash.MakeSeed()

// toCopy returns the blocks of data that a copy needs. The set must include every block of the disk that is not a hole.
//
// It leaves out free blocks, and the files that still have their earlier fingerprints. It also leaves out unwritten
// extents, such as fallocate makes. A guest reads those as zeros, and has no write to them in progress while its
// disk is clean. Only swap would keep data there, and the guest's kernel has none. So saved memory doesn't need
// those blocks either. The blocks under an inode or a node that fails its checksum stay in.
//
// Unless now is nil, toCopy stores the files' fingerprints there.
func (f *fileSystem) toCopy(ctx context.Context, data blockSet, earlier, now fingerprints) (blockSet, error) {
	needed := f.inUse(data)
	if !f.clean || f.inodeSize != inodeSize || f.groupInodes > groupBlocks {
		return needed, nil
	}
	allFiles, unchangedFiles := f.newWalk(data), f.newWalk(data)
	var hash maphash.Hash
	hash.SetSeed(fingerprintSeed)
	for file := range allFiles.files(ctx) {
		before, isKnown := earlier[file.number]
		record := now != nil && len(now) < maxFiles
		hashing := (isKnown || record) && file.isTimed()
		if hashing {
			hash.Reset()
			_, _ = hash.Write(file.inode) // never fails
		}
		whole := allFiles.extents(ctx, file, func(first, end int64, written bool) {
			if !written {
				needed.remove(first, end)
			} else if hashing {
				maphash.WriteComparable(&hash, [2]int64{first, end})
			}
		})
		if !whole || !hashing {
			continue
		}
		if record {
			now[file.number] = hash.Sum64()
		}
		if isKnown && before == hash.Sum64() {
			unchangedFiles.extents(ctx, file, func(first, end int64, _ bool) { needed.remove(first, end) })
		}
	}
	return needed, context.Cause(ctx)
}

// Offsets in an inode.
const (
	rootAt, rootSize              = 0x28, 60 // of its tree of extents
	generationAt, extraSizeAt     = 0x64, 0x80
	inodeSumLowAt, inodeSumHighAt = 0x7c, 0x82
)

// A regularFile is a file that has a tree of extents. It may have no name, if it was open when the disk was frozen.
type regularFile struct {
	number int64
	inode  []byte
	seed   uint32 // of the checksums of its inode and its tree
}

// parseFile reports whether an inode is that of a regular file with extents, and passes its checksum.
// It clears that checksum in the inode.
func (f *fileSystem) parseFile(number int64, inode []byte) (regularFile, bool) {
	const (
		modeAt, flagsAt = 0x00, 0x20

		hasExtents = 0x80000
	)
	if le.Uint16(inode[modeAt:])&unix.S_IFMT != unix.S_IFREG || le.Uint32(inode[flagsAt:])&hasExtents == 0 {
		return regularFile{}, false
	}
	file := regularFile{number, inode, f.fileSeed(number, inode)}
	sum := uint32(le.Uint16(inode[inodeSumHighAt:]))<<16 | uint32(le.Uint16(inode[inodeSumLowAt:]))
	le.PutUint16(inode[inodeSumLowAt:], 0)
	le.PutUint16(inode[inodeSumHighAt:], 0)
	return file, sum == file.checksum(inode)
}

func (f *fileSystem) fileSeed(number int64, inode []byte) uint32 {
	return crc32.Update(f.seed, castagnoli, append(le.AppendUint32(nil, uint32(number)), inode[generationAt:][:4]...))
}

func (r regularFile) checksum(data []byte) uint32 { return ^crc32.Update(r.seed, castagnoli, data) }

// isTimed reports whether the file has a name, and nanoseconds in its ctime. Only such a file gets a fingerprint.
func (r regularFile) isTimed() bool {
	const linksAt, extraUpToCTimes = 0x1a, 8
	return le.Uint16(r.inode[linksAt:]) > 0 && le.Uint16(r.inode[extraSizeAt:]) >= extraUpToCTimes
}

// A walk reads inodes and their trees of extents. In a true file system those are never holes, and no block serves
// two purposes. So a walk reads no hole, and no block twice, and forged structures can't keep it busy.
type walk struct {
	*fileSystem
	unread     blockSet
	blocksLeft int64 // how many more blocks the extents may cover
}

func (f *fileSystem) newWalk(data blockSet) *walk { return &walk{f, data.clone(), f.blocks} }

// read reads a block into buffer. It reports whether the walk was allowed to, and succeeded.
func (w *walk) read(block int64, buffer []byte) bool {
	if !w.unread.has(block) {
		return false
	}
	w.unread.remove(block, block+1)
	_, err := w.disk.ReadAt(buffer, block*blockSize)
	return err == nil
}

// files yields the guest's regular files, until ctx ends. A file's inode is valid only until the next is yielded.
func (w *walk) files(ctx context.Context) iter.Seq[regularFile] {
	const perBlock = blockSize / inodeSize
	return func(yield func(regularFile) bool) {
		bitmap, inodes := make([]byte, blockSize), make([]byte, blockSize)
		for group := int64(0); group*groupBlocks < w.blocks && ctx.Err() == nil; group++ {
			table, ok := w.readInodeBitmap(group, bitmap)
			for first := int64(0); ok && first < w.groupInodes; first += perBlock {
				used := le.Uint16(bitmap[first/8:])
				if used == 0 || !w.read(table+first/perBlock, inodes) {
					continue
				}
				for i := range min(perBlock, w.groupInodes-first) {
					number := group*w.groupInodes + first + i + 1
					if used&(1<<i) == 0 || number < w.firstInode { // the journal is a file too, but its ctime never changes
						continue
					}
					if file, ok := w.parseFile(number, inodes[i*inodeSize:][:inodeSize]); ok && !yield(file) {
						return
					}
				}
			}
		}
	}
}

// Offsets in a group's descriptor.
const inodeBitmapAt, inodeTableAt, inodeBitmapSumLowAt, inodeBitmapSumHighAt = 0x04, 0x08, 0x1a, 0x3a

// readInodeBitmap reads which of a group's inodes are in use, and returns the first block of their table.
// It reports whether those can be trusted.
func (w *walk) readInodeBitmap(group int64, bitmap []byte) (table int64, ok bool) {
	const uninitialized = 0x01
	if !w.unread.has(w.descriptorAt(group) / blockSize) {
		return 0, false
	}
	descriptor := w.readDescriptor(group)
	if descriptor == nil || le.Uint16(descriptor[groupFlagsAt:])&uninitialized != 0 || !w.read(int64(le.Uint32(descriptor[inodeBitmapAt:])), bitmap) {
		return 0, false
	}
	sum := uint32(le.Uint16(descriptor[inodeBitmapSumHighAt:]))<<16 | uint32(le.Uint16(descriptor[inodeBitmapSumLowAt:]))
	return int64(le.Uint32(descriptor[inodeTableAt:])), sum == w.checksum(bitmap[:w.groupInodes/8])
}

// An extentFunc is given a run of a file's blocks. Blocks that are not written have only been allocated.
type extentFunc func(first, end int64, written bool)

// extents calls visit with each extent of a file. It reports whether the whole tree made sense.
func (w *walk) extents(ctx context.Context, file regularFile, visit extentFunc) bool {
	const maxDepth = 5
	return w.node(ctx, file, file.inode[rootAt:][:rootSize], maxDepth, visit)
}

// nodeSumAt is the offset of the checksum in a block of a tree of extents.
const nodeSumAt = blockSize - 4

func (w *walk) node(ctx context.Context, file regularFile, node []byte, maxDepth int, visit extentFunc) bool {
	const (
		magicAt, countAt, depthAt = 0, 2, 6 // in a node's header
		lengthAt, startAt         = 4, 8    // in an entry of a leaf
		childAt                   = 4       // in an entry of any other node

		magic     = 0xf30a
		entrySize = 12      // and the header's
		unwritten = 1 << 15 // is added to the length of an extent that has been allocated, but holds no data yet
	)
	count, depth := int(le.Uint16(node[countAt:])), int(le.Uint16(node[depthAt:]))
	if le.Uint16(node[magicAt:]) != magic || (1+count)*entrySize > len(node) || depth > maxDepth {
		return false
	}
	for i := range count {
		entry := node[(1+i)*entrySize:]
		if depth > 0 {
			child := make([]byte, blockSize)
			if ctx.Err() != nil || !w.read(int64(le.Uint32(entry[childAt:])), child) ||
				le.Uint32(child[nodeSumAt:]) != file.checksum(child[:nodeSumAt]) || !w.node(ctx, file, child, depth-1, visit) {
				return false
			}
			continue
		}
		first, length := int64(le.Uint32(entry[startAt:])), int64(le.Uint16(entry[lengthAt:]))
		written := length <= unwritten
		if !written {
			length -= unwritten
		}
		w.blocksLeft -= length
		if length == 0 || first+length > w.blocks || w.blocksLeft < 0 {
			return false
		}
		visit(first, first+length, written)
	}
	return true
}
