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

// A Key orders the items of a tree: by ID, then by Type, and then by Offset. In a subvolume's tree, ID is an inode's number.
type Key struct {
	ID     uint64
	Type   uint8
	Offset uint64
}

// LastKey is the greatest key.
var LastKey = Key{math.MaxUint64, math.MaxUint8, math.MaxUint64}

// next returns the key that follows k, which must not be LastKey.
func (k Key) next() Key {
	switch {
	case k.Offset < math.MaxUint64:
		return Key{k.ID, k.Type, k.Offset + 1}
	case k.Type < math.MaxUint8:
		return Key{k.ID, k.Type + 1, 0}
	}
	return Key{k.ID + 1, 0, 0}
}

// A Query selects the items of a tree whose keys are from First to Last.
type Query struct {
	Tree        uint64 // zero means the subvolume that is searched
	First, Last Key
	// After skips each block of the tree that has not been written since that generation. So the search costs as much as
	// the changes since then. It also finds the unchanged items that share a block with a changed one.
	After uint64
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

// Search calls visit with each item that a query selects, in order, and stops at the first error.
// The item is in the format of linux/btrfs_tree.h, and is valid only until visit returns.
func Search(subvolume string, q Query, visit func(key Key, item []byte) error) error {
	t, err := OpenTree(subvolume)
	if err != nil {
		return err
	}
	defer t.Close()
	return t.search(q, visit)
}

func (t *Tree) search(q Query, visit func(key Key, item []byte) error) error {
	if len(t.spare) == 0 {
		t.spare = append(t.spare, new(searchArgs))
	}
	args := t.spare[len(t.spare)-1]
	t.spare = t.spare[:len(t.spare)-1]
	defer func() { t.spare = append(t.spare, args) }()
	for key := q.First; ; key = key.next() {
		args.ask(q, key)
		if err := ioctl(int(t.dir.Fd()), iocTreeSearchV2, unsafe.Pointer(args)); err != nil {
			return &fs.PathError{Op: "search", Path: t.dir.Name(), Err: err}
		}
		rest := args.found[:]
		for range args.count {
			const headerSize = 32 // of struct btrfs_ioctl_search_header
			key = Key{ID: le.Uint64(rest[8:]), Offset: le.Uint64(rest[16:]), Type: uint8(le.Uint32(rest[24:]))}
			end := headerSize + le.Uint32(rest[28:])
			if err := visit(key, rest[headerSize:end]); err != nil {
				return err
			}
			rest = rest[end:]
		}
		if args.count == 0 || key == q.Last {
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

func (a *searchArgs) ask(q Query, first Key) {
	a.tree, a.count, a.size = q.Tree, math.MaxUint32, uint64(len(a.found))
	a.minID, a.minType, a.minOffset = first.ID, uint32(first.Type), first.Offset
	a.maxID, a.maxType, a.maxOffset = q.Last.ID, uint32(q.Last.Type), q.Last.Offset
	a.minGeneration, a.maxGeneration = q.After+1, math.MaxUint64
}
