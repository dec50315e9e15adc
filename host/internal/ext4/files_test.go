//go:build linux && !quick

package ext4

import (
	"bytes"
	"hash/crc32"
	"testing"
)

// A forgery is the start of a disk, whose checksums are made to fit, as a hostile guest would. The rest is a hole.
type forgery struct {
	data  []byte
	reads int
}

const forgedBlocks = 16

func (f *forgery) ReadAt(p []byte, offset int64) (int, error) {
	f.reads++
	clear(p)
	copy(p, f.data[min(offset, int64(len(f.data))):])
	return len(p), nil
}

// block returns a block, or a scratch block if it is in the hole.
func (f *forgery) block(number uint32) []byte {
	if number >= forgedBlocks {
		return make([]byte, blockSize)
	}
	return f.data[number*blockSize:][:blockSize]
}

// forge repairs the checksums of the superblock, of the descriptors in block 1 and their inode bitmaps, of the inodes
// in the first block of the first table, and of the trees of those inodes.
func forge(start []byte) (*forgery, *fileSystem) {
	f := &forgery{data: make([]byte, forgedBlocks*blockSize)}
	copy(f.data, start)
	le.PutUint32(f.data[2044:], ^crc32.Checksum(f.data[1024:2044], castagnoli))
	system := readSuperblock(f)
	putSum := func(in []byte, lowAt, highAt int, sum uint32) {
		le.PutUint16(in[lowAt:], uint16(sum))
		le.PutUint16(in[highAt:], uint16(sum>>16))
	}
	inodes := f.block(le.Uint32(f.block(1)[inodeTableAt:]))
	for i := range int64(blockSize / inodeSize) {
		inode := inodes[i*inodeSize:][:inodeSize]
		file := regularFile{seed: system.fileSeed(i+1, inode)}
		putSum(inode, inodeSumLowAt, inodeSumHighAt, 0)
		putSum(inode, inodeSumLowAt, inodeSumHighAt, file.checksum(inode))
		for node, levels := inode[rootAt:], 0; le.Uint16(node) == 0xf30a && le.Uint16(node[6:]) > 0 && levels < 6; levels++ {
			node = f.block(le.Uint32(node[16:])) // its first child
			le.PutUint32(node[nodeSumAt:], file.checksum(node[:nodeSumAt]))
		}
	}
	for group := range uint32(blockSize / descriptorSize) {
		descriptor := f.block(1)[group*descriptorSize:][:descriptorSize]
		putSum(descriptor, 0x18, 0x38, system.checksum(f.block(le.Uint32(descriptor))))
		bitmap := f.block(le.Uint32(descriptor[inodeBitmapAt:]))[:min(system.groupInodes/8, blockSize)]
		putSum(descriptor, inodeBitmapSumLowAt, inodeBitmapSumHighAt, system.checksum(bitmap))
		le.PutUint16(descriptor[0x1e:], 0)
		le.PutUint16(descriptor[0x1e:], uint16(system.checksum(append(le.AppendUint32(nil, group), descriptor...))))
	}
	return f, system
}

// forgedFile returns the start of a huge disk. All its descriptors point at one table of inodes, which has one file.
// That file's tree has some depth, and each node has fanOut entries that all lead to the same child.
// The leaf has the blocks 14 and 15.
func forgedFile(t testing.TB, depth, fanOut int) []byte {
	const blockBitmap, inodeBitmap, table = 2, 3, 4
	f := &forgery{data: make([]byte, forgedBlocks*blockSize)}
	copy(f.data, dirtyDisk(t)[:blockSize])
	le.PutUint32(f.data[1024+0x04:], 1<<32-1)
	for group := range blockSize / descriptorSize {
		copy(f.block(1)[group*descriptorSize:], []byte{blockBitmap, 0, 0, 0, inodeBitmap, 0, 0, 0, table})
	}
	le.PutUint16(f.block(blockBitmap), 0xffff)
	le.PutUint16(f.block(inodeBitmap), 0xffff)
	inode := f.block(table)[11*inodeSize:]
	le.PutUint16(inode, 0o100644)
	le.PutUint16(inode[0x1a:], 1)
	le.PutUint32(inode[0x20:], 0x80000)
	le.PutUint16(inode[extraSizeAt:], 32)
	node := inode[rootAt:][:rootSize]
	for child := uint32(table + 1); depth > 0; depth, child = depth-1, child+1 {
		count := min(fanOut, len(node)/12-1)
		copy(node, []byte{0x0a, 0xf3, byte(count), byte(count >> 8), 0, 0, byte(depth)})
		for i := range count {
			le.PutUint32(node[12*(1+i)+4:], child)
		}
		node = f.block(child)
	}
	copy(node, []byte{0x0a, 0xf3, 1, 16: 2, 20: 14})
	return bytes.TrimRight(f.data, "\x00")
}

// twoPasses returns what the second pass of a copy needs of a forged disk. It fails if the passes read too much.
func twoPasses(t *testing.T, start []byte) blockSet {
	disk, system := forge(start)
	data, files := blockSet{}, fingerprints{}
	data.add(0, forgedBlocks)
	_, err := system.toCopy(t.Context(), data, nil, files)
	must(t, err)
	disk.reads = 0
	needed, err := system.toCopy(t.Context(), data, files, nil)
	must(t, err)
	// Each block is read by at most two walks, or else once for each descriptor in it.
	if limit := forgedBlocks * (2 + blockSize/descriptorSize); disk.reads > limit {
		t.Errorf("a pass made %d reads of %d blocks", disk.reads, forgedBlocks)
	}
	if len(needed.without(data)) > 0 {
		t.Error("the copy needs a hole")
	}
	return needed
}

func TestForgedDiskIsReadOnlyAsFarAsItsData(t *testing.T) {
	if needed := twoPasses(t, forgedFile(t, 5, 1)); needed.has(14) || !needed.has(13) {
		t.Error("the walk didn't reach the leaf of a valid tree")
	}
	if needed := twoPasses(t, forgedFile(t, 5, 340)); !needed.has(14) {
		t.Error("a file whose tree shares its nodes counts as unchanged")
	}
}

func FuzzFileSystem(f *testing.F) {
	f.Add(forgedFile(f, 0, 1))
	f.Add(forgedFile(f, 2, 1))
	f.Add(forgedFile(f, 2, 340))
	f.Fuzz(func(t *testing.T, start []byte) { twoPasses(t, start) })
}
