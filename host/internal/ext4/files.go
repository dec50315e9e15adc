//go:build linux

package ext4

import (
	"context"
	"hash/maphash"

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

// unchangedFiles returns the data blocks of the files that still have their earlier fingerprints, and
// the fingerprints of all files now. It leaves out any file that it can't make sense of.
func (f *fileSystem) unchangedFiles(ctx context.Context, earlier fingerprints) (blockSet, fingerprints, error) {
	unchanged, now := blockSet{}, make(fingerprints, len(earlier))
	if !f.clean || f.inodeSize != inodeSize || f.groupInodes > groupBlocks {
		return unchanged, now, nil
	}
	// No two files share a block, so each of these walks meets at most as many blocks as the disk has.
	hashing, adding := treeWalk{f, f.blocks}, treeWalk{f, f.blocks}
	table := make([]byte, f.groupInodes*inodeSize)
	var hash maphash.Hash
	hash.SetSeed(fingerprintSeed)
	addToHash := func(first, end int64) { maphash.WriteComparable(&hash, [2]int64{first, end}) }

	for group := int64(0); group*groupBlocks < f.blocks; group++ {
		inodes := f.readInodes(group, table)
		for number := group*f.groupInodes + 1; len(inodes) > 0 && len(now) < maxFiles; number, inodes = number+1, inodes[inodeSize:] {
			inode := inodes[:inodeSize]
			if number < f.firstInode || !isTimedFile(inode) { // the journal is a file too, but its ctime never changes
				continue
			}
			hash.Reset()
			_, _ = hash.Write(inode) // never fails
			if !hashing.file(ctx, inode, addToHash) {
				continue
			}
			now[number] = hash.Sum64()
			if before, ok := earlier[number]; ok && before == now[number] {
				adding.file(ctx, inode, unchanged.add)
			}
		}
		if ctx.Err() != nil {
			return nil, nil, context.Cause(ctx)
		}
	}
	return unchanged, now, nil
}

// readInodes reads into buffer the part of a group's inode table that has ever been used.
func (f *fileSystem) readInodes(group int64, buffer []byte) []byte {
	const (
		tableAt, unusedAt = 0x08, 0x1c

		uninitialized = 0x01
	)
	descriptor := f.readDescriptor(group)
	if descriptor == nil || le.Uint16(descriptor[groupFlagsAt:])&uninitialized != 0 {
		return nil
	}
	inodes := buffer[:max(0, f.groupInodes-int64(le.Uint16(descriptor[unusedAt:])))*inodeSize]
	if _, err := f.disk.ReadAt(inodes, int64(le.Uint32(descriptor[tableAt:]))*blockSize); err != nil {
		return nil
	}
	return inodes
}

// isTimedFile reports whether an inode is that of a regular file that has a name, extents, and nanoseconds in its ctime.
func isTimedFile(inode []byte) bool {
	const (
		modeAt, linksAt, flagsAt, extraSizeAt = 0x00, 0x1a, 0x20, 0x80

		hasExtents      = 0x80000
		extraUpToCTimes = 8
	)
	return le.Uint16(inode[modeAt:])&unix.S_IFMT == unix.S_IFREG && le.Uint16(inode[linksAt:]) > 0 &&
		le.Uint32(inode[flagsAt:])&hasExtents != 0 && le.Uint16(inode[extraSizeAt:]) >= extraUpToCTimes
}

// A treeWalk reads files' trees of extents. It gives up after a number of blocks, so that forged trees can't keep it busy.
type treeWalk struct {
	*fileSystem
	blocksLeft int64
}

// file calls visit with each run of blocks that holds data of an inode. It reports whether the whole tree made sense.
func (w *treeWalk) file(ctx context.Context, inode []byte, visit func(first, end int64)) bool {
	const rootAt, rootSize, maxDepth = 0x28, 60, 5
	return w.node(ctx, inode[rootAt:][:rootSize], maxDepth, visit)
}

func (w *treeWalk) node(ctx context.Context, node []byte, maxDepth int, visit func(first, end int64)) bool {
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
			at, child := int64(le.Uint32(entry[childAt:])), make([]byte, blockSize)
			if ctx.Err() != nil || !w.take(at, 1) {
				return false
			}
			if _, err := w.disk.ReadAt(child, at*blockSize); err != nil || !w.node(ctx, child, depth-1, visit) {
				return false
			}
			continue
		}
		first, length := int64(le.Uint32(entry[startAt:])), int64(le.Uint16(entry[lengthAt:]))
		if length > unwritten {
			continue
		}
		if !w.take(first, length) {
			return false
		}
		visit(first, first+length)
	}
	return true
}

// take counts a run of blocks against the walk's limit. It reports whether the run is on the disk, and within that limit.
func (w *treeWalk) take(first, length int64) bool {
	w.blocksLeft -= length
	return length > 0 && first+length <= w.blocks && w.blocksLeft >= 0
}
