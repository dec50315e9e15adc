//go:build unix

package terminal

import (
	"os"
	"os/signal"
	"syscall"
)

// watchSize calls resized whenever the terminal's size changes, until stop is called.
func watchSize(resized func()) (stop func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGWINCH)
	go func() {
		for range signals {
			resized()
		}
	}()
	return func() {
		signal.Stop(signals)
		close(signals)
	}
}

// enableEscapes does nothing, because a Unix terminal always obeys escape sequences.
func enableEscapes() (restore func()) { return func() {} }
