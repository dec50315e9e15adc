//go:build linux

package ext4

import (
	"maps"
	"math/bits"
	"os"
	"slices"

	"github.com/waxvm/waxvm/host/internal/sparse"
)

// A blockSet is a set of a disk's blocks. It has a bitmap for each group, in the layout of ext4's own.
type blockSet map[int64]*[blockSize]byte

// dataBlocks returns the blocks of a disk that are not holes.
func dataBlocks(disk *os.File) (blockSet, error) {
	data := blockSet{}
	return data, sparse.Extents(disk, func(start, end int64) error {
		// The divisions are exact, because Extents rounds out to pages, and its pages have the size of a block.
		data.add(start/blockSize, end/blockSize)
		return nil
	})
}

// add adds the blocks from first up to, but not including, end.
func (s blockSet) add(first, end int64) {
	for first < end {
		group := first / groupBlocks
		bitmap := s.bitmap(group)
		for last := min(end, (group+1)*groupBlocks); first < last; {
			count := min(8-first%8, last-first)
			bitmap[first%groupBlocks/8] |= byte((1<<count - 1) << (first % 8))
			first += count
		}
	}
}

// remove removes the blocks from first up to, but not including, end.
func (s blockSet) remove(first, end int64) {
	for first < end {
		group := first / groupBlocks
		bitmap, last := s[group], min(end, (group+1)*groupBlocks)
		for bitmap != nil && first < last {
			count := min(8-first%8, last-first)
			bitmap[first%groupBlocks/8] &^= byte((1<<count - 1) << (first % 8))
			first += count
		}
		first = last
	}
}

func (s blockSet) has(block int64) bool {
	bitmap := s[block/groupBlocks]
	return bitmap != nil && bitmap[block%groupBlocks/8]&(1<<(block%8)) != 0
}

func (s blockSet) clone() blockSet { return s.without(nil) }

func (s blockSet) bitmap(group int64) *[blockSize]byte {
	if s[group] == nil {
		s[group] = new([blockSize]byte)
	}
	return s[group]
}

func (s blockSet) addAll(other blockSet) {
	for group, theirs := range other {
		ours := s.bitmap(group)
		for i := range ours {
			ours[i] |= theirs[i]
		}
	}
}

// without returns the blocks that are in s and not in other.
func (s blockSet) without(other blockSet) blockSet {
	rest := blockSet{}
	for group, ours := range s {
		bitmap := *ours
		if theirs := other[group]; theirs != nil {
			for i := range bitmap {
				bitmap[i] &^= theirs[i]
			}
		}
		if bitmap != [blockSize]byte{} {
			rest[group] = &bitmap
		}
	}
	return rest
}

// size returns how many bytes the blocks hold.
func (s blockSet) size() (total int64) {
	for _, bitmap := range s {
		for _, b := range bitmap {
			total += int64(bits.OnesCount8(b)) * blockSize
		}
	}
	return total
}

// extents is a [sparse.ExtentFunc] that chooses the blocks of the set.
func (s blockSet) extents(_ *os.File, visit func(start, end int64) error) error {
	for _, group := range slices.Sorted(maps.Keys(s)) {
		bitmap, base := s[group], group*groupBlocks
		for block := int64(0); block < groupBlocks; block++ {
			first := block
			for block < groupBlocks && bitmap[block/8]&(1<<(block%8)) != 0 {
				block++
			}
			if block > first {
				if err := visit((base+first)*blockSize, (base+block)*blockSize); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
