package treecopy

import (
	"iter"

	"github.com/waxvm/waxvm/host/internal/guestfs"
	"github.com/waxvm/waxvm/proto/protocol"
)

// batches splits items into runs that each fit in one batch, in order. The function weigh returns how many bytes an
// item adds to a batch, and whether it may be in one at all. A run of one item is not worth a batch.
func batches[Item any](items []Item, weigh func(Item) (size int64, suitable bool)) iter.Seq[[]Item] {
	return func(yield func([]Item) bool) {
		for rest := items; len(rest) > 0; {
			count := 0
			for total := int64(0); count < min(len(rest), protocol.MaxBatchSteps); count++ {
				size, suitable := weigh(rest[count])
				if total += size; !suitable || total > protocol.MaxBulk {
					break
				}
			}
			count = max(count, 1)
			if !yield(rest[:count]) {
				return
			}
			rest = rest[count:]
		}
	}
}

func stepsFor[Item any](items []Item, step func(Item) guestfs.Step) []guestfs.Step {
	steps := make([]guestfs.Step, len(items))
	for i, item := range items {
		steps[i] = step(item)
	}
	return steps
}
