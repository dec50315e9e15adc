package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"
)

// inputFrom returns the reader through which a command reads stdin, or any file that may be a pipe.
// ctx is the command's, or derives from it.
//
// The reader gives io.EOF only if the input is whole. Ctrl-C signals every process of a pipeline, so the
// producer may die, and close the pipe, before waxvm has noticed its own signal. In that case the reader
// gives the signal's error. It also stops waiting for input as soon as ctx ends.
func inputFrom(ctx context.Context, file *os.File) io.Reader {
	return &input{ctx: ctx, file: file, terminal: isTerminal(file)}
}

type input struct {
	ctx      context.Context
	file     *os.File
	terminal bool
	buffer   []byte // not the caller's, since a read that is abandoned may fill it later
}

func (in *input) Read(p []byte) (int, error) {
	n, err := in.readUnlessCanceled(p)
	if !errors.Is(err, io.EOF) {
		return n, err
	}
	awaitSignals(in.ctx)
	switch {
	case in.ctx.Err() != nil:
		return n, context.Cause(in.ctx)
	case in.terminal && !isTerminal(in.file): // it has hung up, and the shell has yet to pass SIGHUP on
		return n, signalError(syscall.SIGHUP)
	}
	return n, io.EOF
}

func (in *input) readUnlessCanceled(p []byte) (int, error) {
	if in.ctx.Err() != nil {
		return 0, context.Cause(in.ctx)
	}
	if len(in.buffer) < len(p) {
		in.buffer = make([]byte, len(p))
	}
	var (
		n    int
		err  error
		done = make(chan struct{})
	)
	go func() {
		defer close(done)
		n, err = in.file.Read(in.buffer[:len(p)])
	}()
	select {
	case <-done:
		return copy(p, in.buffer[:n]), err
	case <-in.ctx.Done():
		return 0, context.Cause(in.ctx)
	}
}
