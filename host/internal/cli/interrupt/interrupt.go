// Package interrupt turns the signals that ask waxvm to stop into the end of a context,
// and makes blocking reads and writes obey that context.
package interrupt

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// A SignalError reports that a signal asked waxvm itself to stop.
type SignalError syscall.Signal

func (e SignalError) Error() string { return "signal: " + syscall.Signal(e).String() }

// received holds the first signal that asked waxvm to stop. It is never drained, so [Check] can see
// a signal that has arrived but has not yet ended the context.
var received = make(chan os.Signal, 1)

// Context returns a context that ends at the first SIGINT, SIGTERM or SIGHUP. Its cause is a [SignalError].
// A second such signal ends the process at once.
func Context() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	stop := make(chan os.Signal, 1)
	for _, s := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		if !signal.Ignored(s) { // nohup, for one, ignores SIGHUP
			signal.Notify(stop, s)
			signal.Notify(received, s)
		}
	}
	go func() {
		first := <-stop
		signal.Stop(stop)
		signal.Stop(received)
		cancel(SignalError(first.(syscall.Signal)))
	}()
	// Discard SIGPIPE, which any broken socket raises. A PipeWriter reports that stdout has closed.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return ctx
}

// Check returns the cause of ctx, after waiting for any signal that has already been sent to waxvm to take effect.
// The context must derive from [Context].
//
// Call it after reading a pipe to its end. Ctrl-C signals every process of a pipeline, so the writer
// may die and close the pipe before waxvm notices its own signal. The input then looks complete, but isn't.
func Check(ctx context.Context) error {
	flushSignals()
	if len(received) > 0 {
		<-ctx.Done()
	}
	return context.Cause(ctx)
}
