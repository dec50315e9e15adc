package host

import (
	"errors"
	"fmt"
	"io"
	"os"
)

// This file has the methods of Cmd that set its standard streams.

// Output runs the call and returns its stdout. If that exceeds 256 MiB, Output leaves the call and fails with [ErrExhausted].
// If Stderr is nil, an [*ExitError] holds the end of the call's stderr.
func (c *Cmd) Output() ([]byte, error) {
	if err := c.checkUnset("Stdout", c.Stdout == nil); err != nil {
		return nil, err
	}
	var (
		stdout limitedBuffer
		stderr tailBuffer
	)
	c.Stdout = &stdout
	if c.Stderr == nil {
		c.Stderr = &stderr
	}
	err := c.Run()
	if exit, ok := errors.AsType[*ExitError](err); ok {
		exit.Stderr = stderr
	}
	return stdout, err
}

// CombinedOutput runs the call and returns its stdout and stderr, in the order in which they were written.
// It has the same limit as [Cmd.Output].
func (c *Cmd) CombinedOutput() ([]byte, error) {
	if err := c.checkUnset("Stdout or Stderr", c.Stdout == nil && c.Stderr == nil); err != nil {
		return nil, err
	}
	var output limitedBuffer
	c.Stdout = &output
	c.Stderr = &output
	err := c.Run()
	return output, err
}

// StdinPipe returns a pipe to the call's stdin. Closing the pipe ends the input. Wait closes it too.
func (c *Cmd) StdinPipe() (io.WriteCloser, error) {
	if err := c.checkUnset("Stdin", c.Stdin == nil); err != nil {
		return nil, err
	}
	r, w, err := os.Pipe()
	if err != nil {
		return nil, c.fail(err)
	}
	c.Stdin = r
	c.closeAfterCall = append(c.closeAfterCall, r)
	c.closeAfterWait = append(c.closeAfterWait, w)
	return w, nil
}

// StdoutPipe returns a pipe from the call's stdout. Wait closes the pipe, so read it to the end first.
func (c *Cmd) StdoutPipe() (io.ReadCloser, error) { return c.outputPipe("Stdout", &c.Stdout) }

// StderrPipe returns a pipe from the call's stderr. Wait closes the pipe, so read it to the end first.
func (c *Cmd) StderrPipe() (io.ReadCloser, error) { return c.outputPipe("Stderr", &c.Stderr) }

func (c *Cmd) outputPipe(name string, field *io.Writer) (io.ReadCloser, error) {
	if err := c.checkUnset(name, *field == nil); err != nil {
		return nil, err
	}
	r, w, err := os.Pipe()
	if err != nil {
		return nil, c.fail(err)
	}
	*field = w
	c.closeAfterCall = append(c.closeAfterCall, w)
	c.closeAfterWait = append(c.closeAfterWait, r)
	return r, nil
}

// checkUnset returns an error if the named field has been set or the call has been started.
func (c *Cmd) checkUnset(name string, unset bool) error {
	if !unset || c.call != nil {
		return c.fail(errors.New(name + " is set already, or the call has been started"))
	}
	return nil
}

// A limitedBuffer keeps what is written to it, and fails once it is full.
type limitedBuffer []byte

func (b *limitedBuffer) Write(p []byte) (int, error) {
	const limit = 256 << 20
	if len(*b)+len(p) > limit {
		return 0, fmt.Errorf("%w: Output holds up to %d MiB; set Stdout instead", ErrExhausted, limit>>20)
	}
	*b = append(*b, p...)
	return len(p), nil
}

// A tailBuffer keeps the end of what is written to it.
type tailBuffer []byte

func (b *tailBuffer) Write(p []byte) (int, error) {
	const limit = 32 << 10
	*b = append(*b, p...)
	*b = (*b)[max(0, len(*b)-limit):]
	return len(p), nil
}
