// Package terminal connects the user's terminal to a call that has a terminal in the guest.
package terminal

import (
	"context"
	"fmt"
	"os"
	"sync"

	"golang.org/x/term"

	"github.com/waxvm/waxvm/host"
)

// Is reports whether file is a terminal.
func Is(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// Size returns the size of the user's terminal, or 24 by 80 if there is none.
func Size() host.TerminalSize {
	for _, file := range []*os.File{os.Stdin, os.Stdout} {
		if columns, rows, err := term.GetSize(int(file.Fd())); err == nil && columns > 0 && rows > 0 {
			return host.TerminalSize{Rows: uint16(rows), Columns: uint16(columns)}
		}
	}
	return host.TerminalSize{Rows: 24, Columns: 80}
}

// MakeRaw puts the terminal on stdin in raw mode, which leaves echo and line editing to the call's terminal.
// It also keeps the call's terminal at the size of the user's. Both last until restore is called or ctx ends.
// The call must have started.
func MakeRaw(ctx context.Context, call *host.Cmd) (restore func(), _ error) {
	fd := int(os.Stdin.Fd())
	before, err := term.MakeRaw(fd)
	if err != nil {
		return nil, fmt.Errorf("put the terminal in raw mode: %w", err)
	}
	restoreOutput := enableEscapes()
	var resizing sync.Mutex // keeps an older size from being sent after a newer one
	resize := func() {
		resizing.Lock()
		defer resizing.Unlock()
		_ = call.Resize(Size()) // fails only before Start
	}
	stopWatching := watchSize(resize)
	resize()
	restore = sync.OnceFunc(func() {
		stopWatching()
		restoreOutput()
		_ = term.Restore(fd, before)
	})
	// Restore at the first signal, because a second one ends the process without running deferred calls.
	context.AfterFunc(ctx, restore)
	return restore, nil
}
