//go:build !linux

package interrupt

import "time"

// flushSignals gives a signal that has been sent to waxvm time to arrive. Only Linux has a way to be certain.
func flushSignals() { time.Sleep(20 * time.Millisecond) }
