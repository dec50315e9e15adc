//go:build linux

package btrfs

import (
	"encoding/binary"
	"io/fs"
	"math"
	"os"
	"unsafe"
)

var le = binary.LittleEndian

// An itemKey orders the items of a tree: by id, then by kind, and then by offset. In a subvolume's tree, id is an inode's number.
type itemKey struct {
	id     uint64
	kind   uint8
	offset uint64
}

// lastKey is the greatest key.
var lastKey = itemKey{math.MaxUint64, math.MaxUint8, math.MaxUint64}

// next returns the key that follows k, which must not be lastKey.
func (k itemKey) next() itemKey {
	switch {
	case k.offset < math.MaxUint64:
		return itemKey{k.id, k.kind, k.offset + 1}
	case k.kind < math.MaxUint8:
		return itemKey{k.id, k.kind + 1, 0}
	}
	return itemKey{k.id + 1, 0, 0}
}

// A query selects the items of a tree whose keys are from first to last.
type query struct {
	tree        uint64 // zero means the subvolume that is searched
	first, last itemKey
	// after skips each block of the tree that has not been written since that generation. So the search costs as much as
	// the changes since then. It also finds the unchanged items that share a block with a changed one.
	after uint64
}

// A Tree is a subvolume that is open for many searches. It is not safe for concurrent use, but searches may nest.
type Tree struct {
	dir   *os.File
	spare []*searchArgs
}

// OpenTree opens a subvolume. The caller must close it.
func OpenTree(subvolume string) (*Tree, error) {
	dir, err := os.Open(subvolume)
	if err != nil {
		return nil, err
	}
	return &Tree{dir: dir}, nil
}

// Close releases the subvolume.
func (t *Tree) Close() error { return t.dir.Close() }

// search calls visit with each item that a query selects, in order, and stops at the first error.
// The item is in the format of linux/btrfs_tree.h, and is valid only until visit returns.
func search(subvolume string, q query, visit func(key itemKey, item []byte) error) error {
	t, err := OpenTree(subvolume)
	if err != nil {
		return err
	}
	defer t.Close()
	return t.search(q, visit)
}

func (t *Tree) search(q query, visit func(key itemKey, item []byte) error) error {
	if len(t.spare) == 0 {
		t.spare = append(t.spare, new(searchArgs))
	}
	args := t.spare[len(t.spare)-1]
	t.spare = t.spare[:len(t.spare)-1]
	defer func() { t.spare = append(t.spare, args) }()
	for key := q.first; ; key = key.next() {
		args.ask(q, key)
		if err := ioctl(int(t.dir.Fd()), iocTreeSearchV2, unsafe.Pointer(args)); err != nil {
			return &fs.PathError{Op: "search", Path: t.dir.Name(), Err: err}
		}
		rest := args.found[:]
		for range args.count {
			const headerSize = 32 // of struct btrfs_ioctl_search_header
			key = itemKey{id: le.Uint64(rest[8:]), offset: le.Uint64(rest[16:]), kind: uint8(le.Uint32(rest[24:]))}
			end := headerSize + le.Uint32(rest[28:])
			if err := visit(key, rest[headerSize:end]); err != nil {
				return err
			}
			rest = rest[end:]
		}
		if args.count == 0 || key == q.last {
			return nil
		}
	}
}

// searchArgs is struct btrfs_ioctl_search_args_v2.
type searchArgs struct {
	tree, minID, maxID, minOffset, maxOffset, minGeneration, maxGeneration uint64

	minType, maxType, count uint32
	_                       [36]byte
	size                    uint64
	found                   [64 << 10]byte
}

func (a *searchArgs) ask(q query, first itemKey) {
	a.tree, a.count, a.size = q.tree, math.MaxUint32, uint64(len(a.found))
	a.minID, a.minType, a.minOffset = first.id, uint32(first.kind), first.offset
	a.maxID, a.maxType, a.maxOffset = q.last.id, uint32(q.last.kind), q.last.offset
	a.minGeneration, a.maxGeneration = q.after+1, math.MaxUint64
}
