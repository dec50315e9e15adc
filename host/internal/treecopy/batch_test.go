package treecopy

import (
	"slices"
	"testing"

	"github.com/waxvm/waxvm/proto/protocol"
)

func TestBatchesKeepToTheirLimits(t *testing.T) {
	const half, unsuitable = protocol.MaxBulk / 2, -1
	for _, c := range []struct {
		sizes []int64
		want  []int // the number of items in each batch
	}{
		{nil, nil},
		{make([]int64, protocol.MaxBatchSteps+2), []int{protocol.MaxBatchSteps, 2}},
		{[]int64{half, half, 1, half, 3 * half, 0}, []int{2, 2, 1, 1}},
		{[]int64{1, 1, unsuitable, unsuitable, 1, 1}, []int{2, 1, 1, 2}},
	} {
		var got []int
		for batch := range batches(c.sizes, func(size int64) (int64, bool) { return size, size != unsuitable }) {
			got = append(got, len(batch))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%d items came in batches of %v, want %v", len(c.sizes), got, c.want)
		}
	}
}
