package qemu

import (
	"fmt"
	"sync"
	"time"
)

// clockArgs returns the kernel arguments that tell an emulated guest the rate of its time stamp counter, which is
// the host's. A guest that measures the rate itself may be descheduled meanwhile, and then its clock runs many
// times too fast.
var clockArgs = sync.OnceValue(func() []string {
	first, began := sampleTSC()
	time.Sleep(2 * time.Millisecond)
	last, ended := sampleTSC()
	return []string{fmt.Sprintf("tsc_early_khz=%.0f", float64(last-first)/ended.Sub(began).Seconds()/1000)}
})

// sampleTSC reads the counter and the clock together. It tries several times, and returns the pair that was read
// in the shortest time.
func sampleTSC() (count uint64, at time.Time) {
	best := ^uint64(0)
	for range 16 {
		before, now, after := readTSC(), time.Now(), readTSC()
		if after-before < best {
			best, count, at = after-before, before+(after-before)/2, now
		}
	}
	return count, at
}

func readTSC() uint64
