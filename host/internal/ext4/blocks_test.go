//go:build linux

package ext4

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestBlockSetMatchesAPlainList(t *testing.T) {
	const blocks = 3 * groupBlocks
	random := rand.New(rand.NewPCG(1, 2))
	randomSet := func() (blockSet, []bool) {
		set, list := blockSet{}, make([]bool, blocks)
		for range random.IntN(8) {
			first := random.Int64N(blocks)
			end := min(blocks, first+random.Int64N(1<<random.IntN(17)))
			set.add(first, end)
			for block := first; block < end; block++ {
				list[block] = true
			}
		}
		return set, list
	}
	for range 50 {
		set, want := randomSet()
		added, addedList := randomSet()
		removed, removedList := randomSet()
		set.addAll(added)
		set = set.without(removed)
		var size int64
		for block := range want {
			if want[block] = (want[block] || addedList[block]) && !removedList[block]; want[block] {
				size += blockSize
			}
		}
		got := make([]bool, blocks)
		_ = set.extents(nil, func(start, end int64) error {
			for ; start < end; start += blockSize {
				got[start/blockSize] = true
			}
			return nil
		})
		if !slices.Equal(got, want) || set.size() != size {
			t.Fatalf("the set has other blocks than the list, or %d bytes in place of %d", set.size(), size)
		}
	}
}
