//go:build linux

package btrfs

import (
	"errors"
	"math"
)

// These are the types of the items that describe an inode.
const (
	inodeItem     = 1
	inodeRef      = 12 // its names in one directory
	inodeExtraRef = 13 // the names that don't fit there
	extentData    = 108
)

// TopInode is the number of a subvolume's own directory.
const TopInode = 256

var errMalformed = errors.New("btrfs has returned a malformed item")

// An Inode is a file of any type.
type Inode struct {
	Number           uint64
	Created, Changed uint64 // generations
	Mode             uint32 // as in st_mode
	Device           uint64 // for a device node
}

func parseInode(key itemKey, item []byte) (Inode, error) {
	if len(item) < 64 {
		return Inode{}, errMalformed
	}
	return Inode{Number: key.id, Created: le.Uint64(item), Changed: le.Uint64(item[8:]), Mode: le.Uint32(item[52:]), Device: le.Uint64(item[56:])}, nil
}

// Inode describes an inode. It returns the zero Inode if there is none of that number.
func (t *Tree) Inode(number uint64) (inode Inode, _ error) {
	key := itemKey{number, inodeItem, 0}
	err := t.search(query{first: key, last: key}, func(key itemKey, item []byte) (err error) {
		inode, err = parseInode(key, item)
		return err
	})
	return inode, err
}

// Changed calls visit with each inode that has been written after a generation.
func (t *Tree) Changed(after uint64, visit func(Inode) error) error {
	return t.search(query{first: itemKey{id: TopInode}, last: lastKey, after: after}, func(key itemKey, item []byte) error {
		if key.kind != inodeItem {
			return nil
		}
		inode, err := parseInode(key, item)
		if err != nil || inode.Changed <= after {
			return err
		}
		return visit(inode)
	})
}

// Names calls visit with each name of an inode, and the number of the directory that has that name.
// It may leave out the names that the inode already had in the generation after.
func (t *Tree) Names(number, after uint64, visit func(dir uint64, name string) error) error {
	q := query{first: itemKey{number, inodeRef, 0}, last: itemKey{number, inodeExtraRef, math.MaxUint64}, after: after}
	return t.search(q, func(key itemKey, item []byte) error { return parseNames(key, item, visit) })
}

// parseNames reads a series of struct btrfs_inode_ref, or of struct btrfs_inode_extref.
func parseNames(key itemKey, item []byte, visit func(dir uint64, name string) error) error {
	for len(item) > 0 {
		dir := key.offset
		if key.kind == inodeExtraRef && len(item) >= 8 {
			dir, item = le.Uint64(item), item[8:]
		}
		const headerSize = 10
		if len(item) < headerSize {
			return errMalformed
		}
		end := headerSize + int(le.Uint16(item[8:]))
		if len(item) < end {
			return errMalformed
		}
		if err := visit(dir, string(item[headerSize:end])); err != nil {
			return err
		}
		item = item[end:]
	}
	return nil
}

// An Extent says where the bytes of a file from Start to End are stored.
type Extent struct {
	Start, End int64
	// Address is that of a run of blocks, which may be compressed. Zero means that the bytes are in the tree itself.
	Address uint64
	// Offset is how far into that run's data the byte at Start is.
	Offset int64
}

// Extents calls visit with each extent of a regular file, in order. The bytes that are in no extent are zeros.
func (t *Tree) Extents(number uint64, visit func(Extent) error) error {
	q := query{first: itemKey{number, extentData, 0}, last: itemKey{number, extentData, math.MaxUint64}}
	return t.search(q, func(key itemKey, item []byte) error {
		extent, err := parseExtent(key, item)
		if err != nil || extent == (Extent{}) {
			return err
		}
		return visit(extent)
	})
}

// parseExtent returns the zero Extent for a hole, or for space that is only reserved.
func parseExtent(key itemKey, item []byte) (Extent, error) {
	e, err := parseExtentItem(item)
	if err != nil || !e.inline && (!e.written || e.address == 0) {
		return Extent{}, err
	}
	end := min(key.offset+e.length, math.MaxInt64)
	return Extent{Start: int64(key.offset), End: int64(end), Address: e.address, Offset: int64(e.offset)}, nil
}

// An extentItem is a struct btrfs_file_extent_item: length bytes of a file, which are at an offset in a run of blocks.
type extentItem struct {
	inline, written, compressed   bool
	address, size, offset, length uint64
}

func parseExtentItem(item []byte) (extentItem, error) {
	const compressionAt, kindAt, inline, written = 16, 20, 0, 1
	switch {
	case len(item) > kindAt && item[kindAt] == inline:
		return extentItem{inline: true, length: le.Uint64(item[8:])}, nil
	case len(item) < 53:
		return extentItem{}, errMalformed
	}
	return extentItem{
		written: item[kindAt] == written, compressed: item[compressionAt] != 0,
		address: le.Uint64(item[21:]), size: le.Uint64(item[29:]), offset: le.Uint64(item[37:]), length: le.Uint64(item[45:]),
	}, nil
}
