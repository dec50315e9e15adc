// Package daemon is the life of `waxvm serve`: one to a state directory, started by whichever command
// needs it, and gone when nothing does. It keeps three files in that directory:
//
//	waxvm.sock  where it serves
//	serve.lock  held from before it opens the directory until after it has closed it
//	serve.log   the log of one that was started on demand
package daemon

import "time"

// Options are those of a daemon that stays.
type Options struct {
	Metrics string        // if set, the TCP address at which Prometheus is served
	Drain   time.Duration // how long to drain before closing; negative for as long as it takes
}

// OnDemandFlag is the flag of `waxvm serve` with which [Connect] starts it. It is to call [ServeOnDemand].
const OnDemandFlag = "on-demand"
