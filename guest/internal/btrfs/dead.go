//go:build linux

package btrfs

import (
	"cmp"
	"errors"
	"math"
	"slices"
)

// DeadRanges calls visit with each range of the device that is allocated, and yet can't be read through any file.
// The file system must be frozen, and have one device with no RAID profile.
//
// Such ranges may hold old data, which [Trim] leaves. Btrfs keeps all of an extent for as long as a file uses any part of
// it, and does not clear the extents that fallocate gives out. The parts of a compressed extent can't be told apart.
func DeadRanges(top string, visit func(offset, length int64) error) error {
	chunks, err := readChunks(top)
	if err != nil {
		return err
	}
	trees, err := subvolumeTrees(top)
	if err != nil {
		return err
	}
	uses := extentUses{partial: map[uint64]*extent{}}
	for _, tree := range trees {
		if err := search(top, query{tree: tree, last: lastKey}, uses.add); err != nil {
			return err
		}
	}
	return uses.eachUnused(func(unused span) error {
		i, _ := slices.BinarySearchFunc(chunks, unused.start, func(c chunk, start uint64) int { return cmp.Compare(c.end-1, start) })
		if i == len(chunks) || unused.start < chunks[i].start || unused.end > chunks[i].end {
			return errors.New("an extent lies outside the file system's chunks")
		}
		return visit(int64(chunks[i].onDevice+unused.start-chunks[i].start), int64(unused.end-unused.start))
	})
}

// A span is a range of the file system's own addresses.
type span struct{ start, end uint64 }

// A chunk is a span that lies in one piece on the device.
type chunk struct {
	span
	onDevice uint64
}

func readChunks(top string) (chunks []chunk, _ error) {
	const chunkTree, chunkItem, stripeOffsetAt = 3, 228, 56
	err := search(top, query{tree: chunkTree, last: lastKey}, func(key itemKey, item []byte) error {
		if key.kind == chunkItem {
			chunks = append(chunks, chunk{span{key.offset, key.offset + le.Uint64(item)}, le.Uint64(item[stripeOffsetAt:])})
		}
		return nil
	})
	return chunks, err
}

func subvolumeTrees(top string) ([]uint64, error) {
	const topTree, firstTree, lastTree, rootItem = 5, 256, math.MaxUint64 - 255, 132
	trees := []uint64{topTree}
	err := search(top, query{tree: rootTree, first: itemKey{id: firstTree}, last: itemKey{id: lastTree}}, func(key itemKey, _ []byte) error {
		if key.kind == rootItem {
			trees = append(trees, key.id)
		}
		return nil
	})
	return trees, err
}

// extentUses collects which parts of the extents the files use. An extent is known by its first address.
type extentUses struct {
	whole   []uint64
	partial map[uint64]*extent
}

type extent struct {
	size uint64
	used []span // from its start
}

// add takes one item of a subvolume's tree.
func (u *extentUses) add(key itemKey, item []byte) error {
	if key.kind != extentData {
		return nil
	}
	use, err := parseExtentItem(item)
	switch {
	case use.address == 0: // a hole, or data in the tree itself
	case use.compressed, use.written && use.length == use.size:
		u.whole = append(u.whole, use.address)
	default:
		if u.partial[use.address] == nil {
			u.partial[use.address] = &extent{size: use.size}
		}
		if e := u.partial[use.address]; use.written {
			e.used = append(e.used, span{use.offset, use.offset + use.length})
		}
	}
	return err
}

func (u *extentUses) eachUnused(visit func(span) error) error {
	for _, start := range u.whole {
		delete(u.partial, start)
	}
	for start, e := range u.partial {
		slices.SortFunc(e.used, func(a, b span) int { return cmp.Compare(a.start, b.start) })
		var usedUpTo uint64
		for _, used := range append(e.used, span{e.size, e.size}) {
			if used.start > usedUpTo {
				if err := visit(span{start + usedUpTo, start + used.start}); err != nil {
					return err
				}
			}
			usedUpTo = max(usedUpTo, used.end)
		}
	}
	return nil
}
