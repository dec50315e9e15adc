package interrupt

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/term"
)

// WriteGrace is how long output may still take after a signal, so that a command's last lines are not lost.
const WriteGrace = time.Second

// Do returns the result of op, an operation that can block and can't be canceled. If op has not returned
// within grace of the end of ctx, Do returns the context's cause, and leaves op running in its goroutine.
func Do[T any](ctx context.Context, grace time.Duration, op func() (T, error)) (T, error) {
	var (
		result T
		err    error
		done   = make(chan struct{})
	)
	go func() {
		defer close(done)
		result, err = op()
	}()
	select {
	case <-done:
		return result, err
	case <-ctx.Done():
	}
	select {
	case <-done:
		return result, err
	case <-time.After(grace):
		var zero T
		return zero, context.Cause(ctx)
	}
}

// NewReader returns a reader for stdin, or for any other file that may be a pipe or a terminal.
// The context must derive from [Context].
//
// The reader stops waiting as soon as ctx ends. It returns io.EOF only if the input is complete.
// If a signal may have cut the input short, it returns a [SignalError] instead; see [Check].
func NewReader(ctx context.Context, file *os.File) io.Reader {
	r := &reader{ctx: ctx, file: file}
	r.wasTerminal = r.isTerminal()
	return r
}

type reader struct {
	ctx         context.Context
	file        *os.File
	wasTerminal bool
	buffer      []byte // used in place of the caller's, because an abandoned read may fill it later
}

func (r *reader) isTerminal() bool { return term.IsTerminal(int(r.file.Fd())) }

func (r *reader) Read(p []byte) (int, error) {
	if r.ctx.Err() != nil {
		return 0, context.Cause(r.ctx)
	}
	if len(r.buffer) < len(p) {
		r.buffer = make([]byte, len(p))
	}
	n, err := Do(r.ctx, 0, func() (int, error) { return r.file.Read(r.buffer[:len(p)]) })
	copy(p, r.buffer[:n])
	if !errors.Is(err, io.EOF) {
		return n, err
	}
	if err := Check(r.ctx); err != nil {
		return n, err
	}
	if r.wasTerminal && !r.isTerminal() { // the terminal has hung up, and the shell has not yet passed SIGHUP on
		return n, SignalError(syscall.SIGHUP)
	}
	return n, io.EOF
}

// NewWriter returns a writer that gives up on a blocked write [WriteGrace] after ctx ends.
// Without it, a stalled reader of waxvm's output could keep waxvm from obeying a signal.
func NewWriter(ctx context.Context, w io.Writer) io.Writer { return writer{ctx, w} }

type writer struct {
	ctx context.Context
	w   io.Writer
}

func (w writer) Write(data []byte) (int, error) {
	return Do(w.ctx, WriteGrace, func() (int, error) { return w.w.Write(data) })
}

// A PipeWriter reports a broken pipe as a [SignalError] for SIGPIPE.
// That lets waxvm clean up, and then exit with the status that the signal would have given it.
type PipeWriter struct{ W io.Writer }

func (p PipeWriter) Write(data []byte) (int, error) {
	n, err := p.W.Write(data)
	if isBrokenPipe(err) {
		err = SignalError(syscall.SIGPIPE)
	}
	return n, err
}
