// Package backoff paces the restarts of a harness or a service.
package backoff

import "time"

const (
	// First is the delay after a run that was not short, and after the first short one.
	First = 100 * time.Millisecond
	// longest is the limit of the delay. A run that lasts longer is not short.
	longest = 10 * time.Second
)

// Next returns how long to wait before the next run. The delay doubles for as long as the runs are short.
// Before the first restart, previous is zero.
func Next(previous, uptime time.Duration) time.Duration {
	if uptime > longest {
		return First
	}
	return min(max(2*previous, First), longest)
}
