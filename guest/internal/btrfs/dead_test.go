//go:build linux

package btrfs

import (
	"cmp"
	"slices"
	"testing"
)

func TestUnusedPartsOfExtents(t *testing.T) {
	const written, allocated = 1, 2
	uses := extentUses{partial: map[uint64]*extent{}}
	for _, use := range []struct {
		kind, compression       byte
		start, size, from, used uint64
	}{
		{written, 0, 1000, 100, 0, 100},
		{written, 0, 2000, 100, 60, 20}, {written, 0, 2000, 100, 10, 30}, {written, 0, 2000, 100, 15, 5},
		{written, 0, 3000, 100, 0, 10}, {written, 0, 3000, 100, 0, 100}, // a clone has all of it
		{allocated, 0, 4000, 100, 0, 100},
		{allocated, 0, 5000, 100, 0, 50}, {written, 0, 5000, 100, 50, 50},
		{written, 1, 6000, 100, 0, 10},
		{written, 0, 0, 0, 0, 10},
	} {
		item := append(make([]byte, 16), use.compression, 0, 0, 0, use.kind)
		for _, number := range []uint64{use.start, use.size, use.from, use.used} {
			item = le.AppendUint64(item, number)
		}
		_ = uses.add(itemKey{kind: extentData}, item)
	}
	_ = uses.add(itemKey{kind: extentData}, make([]byte, 22)) // one byte of inline data

	var got []span
	_ = uses.eachUnused(func(unused span) error { got = append(got, unused); return nil })
	slices.SortFunc(got, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	if want := []span{{2000, 2010}, {2040, 2060}, {2080, 2100}, {4000, 4100}, {5000, 5050}}; !slices.Equal(got, want) {
		t.Errorf("the unused parts are %v, want %v", got, want)
	}
}
