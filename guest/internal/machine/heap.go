//go:build linux

package machine

import (
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"time"
)

// A heapTrimmer returns the init's unused heap to the kernel once nothing has been sent to the host for
// trimDelay. An idle Go runtime would otherwise keep the buffers of a transfer for many minutes.
type heapTrimmer struct {
	timer    *time.Timer
	lastSize atomic.Uint64 // the size of the heap after the last trim
}

const trimDelay = 5 * time.Second

func newHeapTrimmer() *heapTrimmer {
	h := new(heapTrimmer)
	h.timer = time.AfterFunc(trimDelay, h.trim)
	return h
}

func (h *heapTrimmer) postpone() { h.timer.Reset(trimDelay) }

func (h *heapTrimmer) trim() {
	const minGrowth = 2 << 20
	if heapSize() > h.lastSize.Load()+minGrowth {
		runtime.GC() // it takes two collections to empty a sync.Pool
		debug.FreeOSMemory()
		h.lastSize.Store(heapSize())
	}
}

func heapSize() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.HeapSys - stats.HeapReleased
}
