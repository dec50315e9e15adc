//go:build linux

package tenantns

import (
	"bufio"
	"bytes"
	"log/slog"
	"os"
	"path"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/pty"
	"github.com/waxvm/waxvm/guest/internal/wire"
)

// The host stores the VM's console, so the tenant may write only this many lines in one boot, of this many
// bytes each.
const maxConsoleLines, maxConsoleLine = 1000, 256

var consoleLines atomic.Int64

// openConsole creates a terminal for the image's init, and returns the tenant's path for it. Lines written
// there go to the log until done is closed.
func openConsole(done <-chan struct{}) (string, error) {
	terminal, err := pty.Open()
	if err != nil {
		return "", err
	}
	// Reading the master fails whenever nobody has the other side open, and an init opens its console anew
	// for each message. So the other side is held open here.
	held, err := os.OpenFile(path.Join(wire.StagedPts, path.Base(terminal.Path)), os.O_WRONLY|unix.O_NOCTTY, 0)
	if err != nil {
		terminal.Close()
		return "", err
	}
	go func() {
		<-done
		held.Close()
	}()
	go func() {
		defer terminal.Close()
		lines := bufio.NewReaderSize(terminal, maxConsoleLine)
		for {
			line, _, err := lines.ReadLine()
			if err != nil {
				return
			}
			line = bytes.TrimSpace(line)
			if len(line) > 0 && consoleLines.Add(1) <= maxConsoleLines {
				slog.Info("the tenant's console", "says", string(line))
			}
		}
	}()
	return terminal.Path, nil
}
