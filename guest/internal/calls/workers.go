//go:build linux

package calls

import "sync/atomic"

// A new goroutine has to grow its stack several times, which is a quarter of the init's work for a small call. So a few
// goroutines stay for the next call.
var (
	nextJob     = make(chan func())
	idleWorkers atomic.Int32
)

const maxIdleWorkers = 8

// goReused is like a go statement, but may use a goroutine that has finished an earlier job.
func goReused(job func()) {
	select {
	case nextJob <- job:
	default:
		go work(job)
	}
}

func work(job func()) {
	for {
		job()
		if idleWorkers.Add(1) > maxIdleWorkers {
			idleWorkers.Add(-1)
			return
		}
		job = <-nextJob
		idleWorkers.Add(-1)
	}
}
