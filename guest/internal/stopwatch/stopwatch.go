// Package stopwatch times the steps of the init's boot. The clock starts when this package is initialised.
// That happens before nearly every other package, because this one imports so little.
package stopwatch

import (
	"sync"
	"time"
)

// A Lap is a step, and the time between the end of the previous step and its own end.
type Lap struct {
	Name string
	Took time.Duration
}

var (
	mu   sync.Mutex
	last = time.Now()
	laps []Lap
)

// Finish records that a step has just ended.
func Finish(step string) {
	mu.Lock()
	defer mu.Unlock()
	now := time.Now()
	laps = append(laps, Lap{step, now.Sub(last)})
	last = now
}

// Take returns the laps that have finished since the last Take.
func Take() (taken []Lap) {
	mu.Lock()
	defer mu.Unlock()
	taken, laps = laps, nil
	return taken
}
