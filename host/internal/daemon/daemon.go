// Package daemon runs `waxvm serve`, and connects the other commands to it.
//
// A state directory has at most one daemon. A command that finds none starts one on demand, which exits
// when it has no clients and no session is awake. The daemon keeps these files in the directory:
//
//	waxvm.sock  the socket that it serves
//	serve.lock  locked from before it opens the host until after it has closed the host
//	serve.log   its log, if it was started on demand
//	tls/        the CA of --listen, if it needs one
//	e2b.secret  what signs the access tokens of E2B's sandboxes
//
// A node of a fleet keeps the last two on the fleet's volume, and marks its own directory with a file named fleet.
package daemon

import (
	"io"
	"time"

	"github.com/waxvm/waxvm/host/internal/listen"
)

// Options configure a daemon that is run by [Serve].
type Options struct {
	Metrics string         // the TCP address on which to serve Prometheus metrics; empty for none
	Drain   time.Duration  // how long to drain before closing; negative for no limit
	Network listen.Options // where to serve keys, previews and E2B's API; if its URL is empty, nowhere
	Stdout  io.Writer      // gets the variables that E2B's SDKs need to reach Network
	Fleet   Fleet          // if its Volume is empty, the daemon is a single host
}

// Fleet has the flags of `waxvm serve` that make the daemon a node of a fleet.
type Fleet struct {
	Volume  string
	Node    string // the node's name; empty for the machine's
	Listen  string // ADDRESS:PORT, for the other nodes
	Address string // where they reach that port; empty if that is Listen
}

// OnDemandFlag is the flag with which [Connect] starts `waxvm serve`. Given that flag, the command must call [ServeOnDemand].
const OnDemandFlag = "on-demand"
