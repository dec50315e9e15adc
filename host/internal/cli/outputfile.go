package cli

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host/internal/cli/interrupt"
	"github.com/waxvm/waxvm/host/internal/cli/terminal"
	"github.com/waxvm/waxvm/host/internal/durable"
)

// checkNotTerminal refuses to write binary output to a terminal.
func checkNotTerminal(cmd *cobra.Command, path string) error {
	if isStdout(path) && terminal.Is(os.Stdout) {
		return usageError(cmd, errors.New("stdout is a terminal; name a FILE, or pipe it"))
	}
	return nil
}

// isStdout reports whether path is -, or leads to stdout as /dev/stdout does.
func isStdout(path string) bool {
	if path == "-" || path == "/dev/stdout" {
		return true
	}
	named, _ := os.Stat(path)
	stdout, _ := os.Stdout.Stat()
	// On Windows, SameFile can't tell one pipe or device from another, and so takes NUL for stdout.
	return os.SameFile(named, stdout) && (runtime.GOOS != "windows" || named.Mode().IsRegular())
}

// writeOutput calls write to produce the file at path, following any symbolic link. A regular file is replaced
// atomically and durably, with mode 0600. A pipe, a device or stdout is written directly.
func writeOutput(cmd *cobra.Command, path string, write func(io.Writer) error) error {
	if isStdout(path) {
		return write(cmd.OutOrStdout())
	}
	// The kernel may refuse to follow another user's link. EvalSymlinks would bypass that check,
	// so its result is used only if Stat reaches the same file.
	reached, _ := os.Stat(path)
	target, _ := filepath.EvalSymlinks(path)
	if info, _ := os.Lstat(target); os.SameFile(reached, info) {
		path = target
	}
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		file, err := interrupt.Do(cmd.Context(), interrupt.WriteGrace, func() (*os.File, error) {
			return os.OpenFile(path, os.O_WRONLY, 0) // blocks until a named pipe has a reader
		})
		if err != nil {
			return err
		}
		return errors.Join(write(interrupt.NewWriter(cmd.Context(), file)), file.Close())
	}
	return durable.WriteFile(path, 0o600, write)
}
