package ext4

import (
	"math"
	"slices"
	"time"
)

// A Type is the kind of an inode, numbered as in a directory entry.
type Type uint8

// The types of inode.
const (
	Regular     Type = 1
	Directory   Type = 2
	CharDevice  Type = 3
	BlockDevice Type = 4
	FIFO        Type = 5
	Symlink     Type = 7
)

var modeBits = [...]uint16{
	Regular: 0o100000, Directory: 0o40000, CharDevice: 0o20000, BlockDevice: 0o60000, FIFO: 0o10000, Symlink: 0o120000,
}

// The format's limits. Callers must check them.
const (
	MaxName   = 255           // bytes in a directory entry's name
	MaxTarget = blockSize - 1 // bytes in a symbolic link's target
	MaxMajor  = 1<<12 - 1
	MaxMinor  = 1<<20 - 1
)

// An Inode is a file of any type. One that is not a directory may be the child
// of several directories, which makes hard links.
type Inode struct {
	Type         Type
	Perm         uint16 // with the setuid, setgid and sticky bits
	UID, GID     uint32
	ModTime      time.Time         // stands for the access and change times too
	Children     map[string]*Inode // of a directory
	Target       string            // of a symbolic link
	Major, Minor uint32            // of a device

	xattrs  []xattr
	size    int64
	content run

	number, parent, links uint32
}

const (
	inodeSize      = 256
	inodeFieldsEnd = 160 // attributes may fill the rest
	inodeBodySize  = 60  // i_block: extents, a short link target or a device number
)

// writeInode appends the blocks that n still lacks, and fills in its record in the inode table.
func (w *Writer) writeInode(n *Inode, record []byte) error {
	flags, treeBlocks, err := w.writeBody(n, record[0x28:][:inodeBodySize])
	if err != nil {
		return err
	}
	xattrBlock, err := w.writeXattrs(n.xattrs, record[inodeFieldsEnd:])
	if err != nil {
		return err
	}
	sectors := (n.content.count + treeBlocks + xattrBlock.count) * (blockSize / 512)
	seconds, extra := encodeTime(n.ModTime)

	le.PutUint16(record[0x00:], modeBits[n.Type]|n.Perm) // i_mode
	le.PutUint16(record[0x02:], uint16(n.UID))           // i_uid
	le.PutUint32(record[0x04:], uint32(n.size))          // i_size_lo
	le.PutUint16(record[0x18:], uint16(n.GID))           // i_gid
	le.PutUint16(record[0x1a:], uint16(n.links))         // i_links_count
	le.PutUint32(record[0x1c:], sectors)                 // i_blocks_lo
	le.PutUint32(record[0x20:], flags)                   // i_flags
	le.PutUint32(record[0x68:], xattrBlock.start)        // i_file_acl_lo
	le.PutUint32(record[0x6c:], uint32(n.size>>32))      // i_size_high
	le.PutUint16(record[0x78:], uint16(n.UID>>16))       // i_uid_high
	le.PutUint16(record[0x7a:], uint16(n.GID>>16))       // i_gid_high
	le.PutUint16(record[0x80:], inodeFieldsEnd-0x80)     // i_extra_isize
	for _, at := range []int{0x08, 0x0c, 0x10, 0x90} {   // i_atime, i_ctime, i_mtime, i_crtime
		le.PutUint32(record[at:], seconds)
	}
	for _, at := range []int{0x84, 0x88, 0x8c, 0x94} { // their _extra halves
		le.PutUint32(record[at:], extra)
	}
	return nil
}

// writeBody fills in the part of n's record that depends on its type. It
// returns the inode's flags and the number of blocks that its extent tree took.
func (w *Writer) writeBody(n *Inode, body []byte) (flags, treeBlocks uint32, err error) {
	const usesExtents = 0x80000
	var content []byte
	switch n.Type {
	case FIFO:
		return 0, 0, nil
	case CharDevice, BlockDevice:
		le.PutUint32(body[4:], n.Minor&0xff|n.Major<<8|n.Minor>>8<<20)
		return 0, 0, nil
	case Symlink:
		if len(n.Target) < len(body) {
			n.size = int64(copy(body, n.Target))
			return 0, 0, nil
		}
		content = []byte(n.Target)
	case Directory:
		content = encodeDirectory(n)
	case Regular: // WriteContent has stored it
	}
	if content != nil {
		n.size = int64(len(content))
		if n.content, err = w.append(content); err != nil {
			return 0, 0, err
		}
	}
	treeBlocks, err = w.writeExtents(n.content, body)
	return usesExtents, treeBlocks, err
}

// An extentRecord is a header, index or leaf of an extent tree: each is three words.
type extentRecord [3]uint32

const extentRecordSize = 12

// writeExtents writes the extent tree for content in root. If root can't hold all the extents, it appends leaf
// blocks and returns their number. One level of leaves is enough for the largest disk.
func (w *Writer) writeExtents(content run, root []byte) (leaves uint32, err error) {
	const maxLength = 1 << 15
	var extents, index []extentRecord
	for at := uint32(0); at < content.count; at += maxLength {
		extents = append(extents, extentRecord{at, min(maxLength, content.count-at), content.start + at})
	}
	if len(extents) <= extentCapacity(root) {
		putExtentNode(root, 0, extents)
		return 0, nil
	}
	leaf := make([]byte, blockSize)
	for part := range slices.Chunk(extents, extentCapacity(leaf)) {
		clear(leaf)
		putExtentNode(leaf, 0, part)
		at, err := w.append(leaf)
		if err != nil {
			return 0, err
		}
		index = append(index, extentRecord{part[0][0], at.start, 0})
	}
	putExtentNode(root, 1, index)
	return uint32(len(index)), nil
}

func extentCapacity(node []byte) int { return len(node)/extentRecordSize - 1 }

func putExtentNode(node []byte, depth uint32, records []extentRecord) {
	const magic = 0xf30a
	header := extentRecord{magic | uint32(len(records))<<16, uint32(extentCapacity(node)) | depth<<16, 0}
	for i, record := range append([]extentRecord{header}, records...) {
		for j, word := range record {
			le.PutUint32(node[i*extentRecordSize+j*4:], word)
		}
	}
}

// encodeTime splits t into signed seconds, and a word of nanoseconds with two
// further bits of seconds. It clamps t to the years 1901 to 2310: e2fsck takes
// later ones for damage.
func encodeTime(t time.Time) (seconds, extra uint32) {
	s := min(max(t.Unix(), math.MinInt32), 2<<32+math.MaxInt32)
	return uint32(s), uint32((s-int64(int32(s)))>>32) | uint32(t.Nanosecond())<<2
}
