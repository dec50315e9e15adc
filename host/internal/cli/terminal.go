package cli

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"golang.org/x/term"

	"github.com/waxvm/waxvm/host"
)

// detachKey is Ctrl-], as in telnet.
const detachKey = 0x1d

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// terminalSize returns the size of the user's terminal, or the customary one.
func terminalSize() host.TerminalSize {
	for _, file := range []*os.File{os.Stdin, os.Stdout} {
		if columns, rows, err := term.GetSize(int(file.Fd())); err == nil && columns > 0 && rows > 0 {
			return host.TerminalSize{Rows: uint16(rows), Columns: uint16(columns)}
		}
	}
	return host.TerminalSize{Rows: 24, Columns: 80}
}

// lendTerminal puts the user's terminal in raw mode, so that the guest's does all the work,
// and keeps the two the same size. That lasts until restore is called or ctx ends.
func lendTerminal(ctx context.Context, call *host.Cmd) (restore func(), _ error) {
	fd := int(os.Stdin.Fd())
	before, err := term.MakeRaw(fd)
	if err != nil {
		return nil, fmt.Errorf("put the terminal in raw mode: %w", err)
	}
	resized := make(chan os.Signal, 1)
	notifyOfResize(resized)
	_ = call.Resize(terminalSize()) // fails only before Start
	go func() {
		for range resized {
			_ = call.Resize(terminalSize())
		}
	}()
	restore = sync.OnceFunc(func() {
		signal.Stop(resized)
		close(resized)
		_ = term.Restore(fd, before)
	})
	context.AfterFunc(ctx, restore) // at once, since a second signal would leave no time
	return restore, nil
}

// A keyboard is the input from a raw terminal. It never ends: a terminal that has gone, like the
// key that detaches, leaves the call instead of closing its input.
type keyboard struct {
	keys       io.Reader
	detachable bool
	leave      context.CancelCauseFunc
}

func (k keyboard) Read(p []byte) (int, error) {
	n, err := k.keys.Read(p)
	switch {
	case err != nil:
		k.leave(signalError(syscall.SIGHUP))
	case k.detachable && bytes.IndexByte(p[:n], detachKey) >= 0:
		k.leave(signalError(syscall.SIGINT))
	default:
		return n, nil
	}
	return silence{}.Read(p)
}
