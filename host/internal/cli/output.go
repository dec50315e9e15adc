package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host/internal/durable"
)

// checkOutput keeps what isn't text off a terminal.
func checkOutput(cmd *cobra.Command, path string) error {
	if isStdout(path) && isTerminal(os.Stdout) {
		return usageError(cmd, errors.New("stdout is a terminal; name a FILE, or pipe it"))
	}
	return nil
}

// isStdout reports whether path is -, or leads to stdout as /dev/stdout does.
func isStdout(path string) bool {
	named, _ := os.Stat(path)
	stdout, _ := os.Stdout.Stat()
	return path == "-" || os.SameFile(named, stdout)
}

// writeOutput gives a private file what write makes, durably, or else leaves it as it was.
// A link is followed. A pipe, a device or stdout is just written.
func writeOutput(cmd *cobra.Command, path string, write func(io.Writer) error) error {
	if isStdout(path) {
		return write(cmd.OutOrStdout())
	}
	reached, _ := os.Stat(path) // the kernel may refuse to follow another user's link
	target, _ := filepath.EvalSymlinks(path)
	if info, _ := os.Lstat(target); os.SameFile(reached, info) {
		path = target
	}
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		file, err := interruptibly(cmd.Context(), func() (*os.File, error) { return os.OpenFile(path, os.O_WRONLY, 0) })
		if err != nil {
			return err
		}
		return errors.Join(write(interruptibleWriter{cmd.Context(), file}), file.Close())
	}
	return durable.WriteFile(path, 0o600, write)
}

// An interruptibleWriter lets no reader that has stalled keep waxvm from obeying a signal.
type interruptibleWriter struct {
	ctx context.Context
	w   io.Writer
}

func (w interruptibleWriter) Write(data []byte) (int, error) {
	return interruptibly(w.ctx, func() (int, error) { return w.w.Write(data) })
}

// interruptibly calls do, and gives up on it if it is still stuck a second after ctx has ended.
func interruptibly[T any](ctx context.Context, do func() (T, error)) (T, error) {
	var (
		result, nothing T
		err             error
		done            = make(chan struct{})
	)
	go func() {
		defer close(done)
		result, err = do()
	}()
	select {
	case <-done:
		return result, err
	case <-ctx.Done():
	}
	select {
	case <-done:
		return result, err
	case <-time.After(time.Second):
		return nothing, context.Cause(ctx)
	}
}
