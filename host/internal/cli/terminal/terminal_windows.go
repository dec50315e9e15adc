package terminal

import (
	"os"
	"time"

	"golang.org/x/sys/windows"
)

// watchSize calls resized whenever the console's size changes, until stop is called.
// It polls, because Windows reports a change only among the console's input events.
func watchSize(resized func()) (stop func()) {
	stopped := make(chan struct{})
	last := Size()
	go func() {
		for ticks := time.Tick(200 * time.Millisecond); ; {
			select {
			case <-stopped:
				return
			case <-ticks:
			}
			if size := Size(); size != last {
				last = size
				resized()
			}
		}
	}()
	return func() { close(stopped) }
}

// enableEscapes makes the console on stdout obey escape sequences, and keep its column at a line feed.
func enableEscapes() (restore func()) {
	const escapes = windows.ENABLE_PROCESSED_OUTPUT | windows.ENABLE_VIRTUAL_TERMINAL_PROCESSING | windows.DISABLE_NEWLINE_AUTO_RETURN
	console := windows.Handle(os.Stdout.Fd())
	var before uint32
	if windows.GetConsoleMode(console, &before) != nil { // stdout is a file or a pipe
		return func() {}
	}
	_ = windows.SetConsoleMode(console, before|escapes) // a legacy console refuses, and prints the sequences
	return func() { _ = windows.SetConsoleMode(console, before) }
}
