package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"
)

// A signalError says that waxvm itself was told to stop.
type signalError syscall.Signal

func (e signalError) Error() string { return "signal: " + syscall.Signal(e).String() }

// signaled holds the first signal that has asked waxvm to stop. Nothing takes it out again.
var signaled = make(chan os.Signal, 1)

// untilSignaled returns a context that ends, with a signalError as its cause, at the first signal
// that asks waxvm to stop. A second one ends the process at once.
func untilSignaled() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	stop := make(chan os.Signal, 1)
	for _, s := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		if !signal.Ignored(s) { // as under nohup
			signal.Notify(stop, s)
			signal.Notify(signaled, s)
		}
	}
	go func() {
		first := <-stop
		signal.Stop(stop)
		signal.Stop(signaled)
		cancel(signalError(first.(syscall.Signal)))
	}()
	// Any broken socket raises SIGPIPE, so it is left to pipeWriter to tell when stdout has closed.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return ctx
}

// awaitSignals returns once a signal that has been sent to waxvm, if there is one, has ended ctx.
// ctx is from untilSignaled, or derives from it.
func awaitSignals(ctx context.Context) {
	deliverPendingSignals()
	if len(signaled) > 0 {
		<-ctx.Done()
	}
}

// A pipeWriter reports that its reader has gone as SIGPIPE, so that waxvm can clean up before it exits.
type pipeWriter struct{ w io.Writer }

func (p pipeWriter) Write(data []byte) (int, error) {
	n, err := p.w.Write(data)
	if errors.Is(err, syscall.EPIPE) {
		err = signalError(syscall.SIGPIPE)
	}
	return n, err
}
