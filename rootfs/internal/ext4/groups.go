package ext4

import (
	"crypto/sha256"
	"math/bits"
)

const (
	groupBlocks    = 8 * blockSize // as many as one block of bitmap covers
	maxGroupInodes = 8 * blockSize
	inodesPerBlock = blockSize / inodeSize
	descriptorSize = 32

	// The disk starts with the superblock and space for the largest possible table of group descriptors.
	headBlocks = 1 + maxBlocks/groupBlocks*descriptorSize/blockSize
)

// A geometry divides the disk into block groups. The inode tables of all groups
// lie together after the content, followed by the bitmaps.
type geometry struct {
	groups, groupInodes uint32
	tables, bitmaps     uint32 // the first block of each
	end                 uint32 // the block after the bitmaps
	blocks              uint32 // the disk's size; more than end only if the inodes need more groups than the content
}

// plan finds the fewest groups that hold the given blocks and inodes.
func plan(blocks, inodes uint32) geometry {
	for g := (geometry{groups: ceilDiv(inodes, maxGroupInodes), tables: blocks}); ; g.groups++ {
		tableBlocks := ceilDiv(inodes, g.groups*inodesPerBlock)
		g.groupInodes = tableBlocks * inodesPerBlock
		g.bitmaps = g.tables + g.groups*tableBlocks
		g.end = g.bitmaps + 2*g.groups
		g.blocks = max(g.end, (g.groups-1)*groupBlocks+1)
		if g.end <= g.groups*groupBlocks {
			return g
		}
	}
}

// A bitmap has a set bit for each block or inode that is in use or does not exist.
type bitmap []byte

func fullBitmap(groups uint32) bitmap {
	b := make(bitmap, groups*blockSize)
	for i := range b {
		b[i] = 0xff
	}
	return b
}

func (b bitmap) release(from, to uint32) {
	for i := from; i < to; i++ {
		b[i/8] &^= 1 << (i % 8)
	}
}

func (b bitmap) group(i uint32) bitmap { return b[i*blockSize:][:blockSize] }

func (b bitmap) free() (n uint32) {
	for _, octet := range b {
		n += uint32(bits.OnesCount8(^octet))
	}
	return n
}

// writeGroups appends the inode table and the bitmaps, then writes the head of the disk.
func (w *Writer) writeGroups(inodes []*Inode, table []byte) error {
	used := max(inodes[len(inodes)-1].number, firstInode-1)
	g := plan(w.next, used)
	if g.blocks > maxBlocks {
		return errTooLarge
	}

	blockMap, inodeMap := fullBitmap(g.groups), fullBitmap(g.groups)
	blockMap.release(1+ceilDiv(g.groups*descriptorSize, blockSize), headBlocks)
	blockMap.release(g.end, g.blocks)
	for i := used; i < g.groups*g.groupInodes; i++ {
		inodeMap.group(i/g.groupInodes).release(i%g.groupInodes, i%g.groupInodes+1)
	}

	head := make([]byte, headBlocks*blockSize)
	digest := sha256.Sum256(table)
	g.putSuperblock(head[1024:], blockMap.free(), inodeMap.free(), digest[:16])
	g.putDescriptors(head[blockSize:], inodes, blockMap, inodeMap)

	if err := w.tail.Flush(); err != nil {
		return err
	}
	for _, part := range []struct {
		block uint32
		data  []byte
	}{
		{g.blocks - 1, zeroBlock[:]}, // sets the length; gaps read as zeros
		{g.tables, table},
		{g.bitmaps, blockMap},
		{g.bitmaps + g.groups, inodeMap},
		{0, head},
	} {
		if _, err := w.disk.WriteAt(part.data, int64(part.block)*blockSize); err != nil {
			return err
		}
	}
	return nil
}

func (g geometry) putDescriptors(b []byte, inodes []*Inode, blockMap, inodeMap bitmap) {
	directories := make([]uint16, g.groups)
	for _, n := range inodes {
		if n.Type == Directory {
			directories[(n.number-1)/g.groupInodes]++
		}
	}
	for i := range g.groups {
		d := b[i*descriptorSize:]
		le.PutUint32(d[0x00:], g.bitmaps+i)                             // bg_block_bitmap_lo
		le.PutUint32(d[0x04:], g.bitmaps+g.groups+i)                    // bg_inode_bitmap_lo
		le.PutUint32(d[0x08:], g.tables+i*g.groupInodes/inodesPerBlock) // bg_inode_table_lo
		le.PutUint16(d[0x0c:], uint16(blockMap.group(i).free()))        // bg_free_blocks_count_lo
		le.PutUint16(d[0x0e:], uint16(inodeMap.group(i).free()))        // bg_free_inodes_count_lo
		le.PutUint16(d[0x10:], directories[i])                          // bg_used_dirs_count_lo
	}
}

func (g geometry) putSuperblock(b []byte, freeBlocks, freeInodes uint32, uuid []byte) {
	const (
		compat   = 0x8 | 0x200         // ext_attr; sparse_super2, so no backup interrupts a run
		incompat = 0x2 | 0x40 | 0x200  // filetype; extent; flex_bg, so tables may lie outside their group
		roCompat = 0x2 | 0x40 | 0x1000 // large_file; extra_isize; read-only
	)
	le.PutUint32(b[0x00:], g.groups*g.groupInodes) // s_inodes_count
	le.PutUint32(b[0x04:], g.blocks)               // s_blocks_count_lo
	le.PutUint32(b[0x0c:], freeBlocks)             // s_free_blocks_count_lo
	le.PutUint32(b[0x10:], freeInodes)             // s_free_inodes_count
	le.PutUint32(b[0x18:], 2)                      // s_log_block_size: 1024 << 2
	le.PutUint32(b[0x1c:], 2)                      // s_log_cluster_size
	le.PutUint32(b[0x20:], groupBlocks)            // s_blocks_per_group
	le.PutUint32(b[0x24:], groupBlocks)            // s_clusters_per_group
	le.PutUint32(b[0x28:], g.groupInodes)          // s_inodes_per_group
	le.PutUint16(b[0x38:], 0xef53)                 // s_magic
	le.PutUint16(b[0x3a:], 1)                      // s_state: clean
	le.PutUint16(b[0x3c:], 1)                      // s_errors: continue
	le.PutUint32(b[0x4c:], 1)                      // s_rev_level: dynamic
	le.PutUint32(b[0x54:], firstInode)             // s_first_ino
	le.PutUint16(b[0x58:], inodeSize)              // s_inode_size
	le.PutUint32(b[0x5c:], compat)                 // s_feature_compat
	le.PutUint32(b[0x60:], incompat)               // s_feature_incompat
	le.PutUint32(b[0x64:], roCompat)               // s_feature_ro_compat
	copy(b[0x68:], uuid)                           // s_uuid
}
