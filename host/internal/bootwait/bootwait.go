// Package bootwait waits for systemd in a guest to start its units, and explains a boot that fails.
package bootwait

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"time"

	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/guestfs"
	"github.com/waxvm/waxvm/host/internal/hosterr"
	"github.com/waxvm/waxvm/host/internal/printable"
)

const (
	// systemctl can wait for the boot only once systemd answers. Until then, Wait polls.
	pollInterval = 250 * time.Millisecond
	pollTimeout  = 5 * time.Minute

	maxText = 4096 // of a program's output or a file
)

// A Guest gives access to a session as root.
type Guest struct {
	Files guestfs.Client
	// Run runs a program. It returns nil if the program exits, with any status, or does not exist.
	Run func(ctx context.Context, stdout io.Writer, program string, args ...string) error
}

// Wait returns nil once systemd has started all its units, or at once if the guest has no systemd.
// It returns an error if a unit or the session's init has failed.
func Wait(ctx context.Context, guest Guest) error {
	began := time.Now()
	for {
		state, err := guest.systemctl(ctx, "is-system-running", "--wait")
		switch {
		case errors.Is(err, hosterr.ErrInterrupted): // the guest is rebooting
		case err != nil || state == "running":
			return err
		case state == "degraded" || state == "maintenance":
			return guest.failedUnits(ctx, state)
		case state != "stopping" && !guest.mayRunSystemd(ctx):
			return guest.initFailure(ctx)
		}
		if time.Since(began) > pollTimeout {
			return fmt.Errorf("after %v, systemd's state is still %.40q; see the session's console log", pollTimeout, state)
		}
		if !cond.Sleep(ctx, pollInterval) {
			return ctx.Err()
		}
	}
}

// failedUnits returns an error that names the units that have failed.
func (g Guest) failedUnits(ctx context.Context, state string) error {
	list, err := g.systemctl(ctx, "list-units", "--failed", "--plain", "--no-legend", "--full")
	var units []string
	for line := range strings.Lines(list) {
		name, _, _ := strings.Cut(line, " ")
		units = append(units, name)
	}
	return errors.Join(fmt.Errorf("systemd's state is %s, with these failed units: %s; `journalctl -u UNIT` in the session says why",
		state, printable.Line(strings.Join(units, ", "))), err)
}

// mayRunSystemd reports whether the tenant's PID 1 is systemd. It is also true if a reboot interrupts the check.
func (g Guest) mayRunSystemd(ctx context.Context) bool {
	program, err := g.Files.Readlink(ctx, "/proc/1/exe")
	return strings.HasPrefix(path.Base(program), "systemd") || errors.Is(err, hosterr.ErrInterrupted)
}

// initFailure returns why the guest has stopped restarting the session's init, or nil if it has not.
func (g Guest) initFailure(ctx context.Context) error {
	file, err := g.Files.Open(ctx, "/run/waxvm/init-failure")
	if err != nil {
		return ctx.Err()
	}
	defer file.Close()
	reason, _ := io.ReadAll(io.LimitReader(file, maxText))
	return fmt.Errorf("%s; calls still run, so repair its files and put the session to sleep", printable.Line(strings.TrimSpace(string(reason))))
}

// systemctl returns the start of what systemctl prints. That is empty if the guest has no systemctl.
func (g Guest) systemctl(ctx context.Context, args ...string) (string, error) {
	var stdout headBuffer
	err := g.Run(ctx, &stdout, "systemctl", args...)
	return strings.TrimSpace(string(stdout)), err
}

// A headBuffer keeps the first maxText bytes that are written to it.
type headBuffer []byte

func (b *headBuffer) Write(p []byte) (int, error) {
	*b = append(*b, p[:min(len(p), maxText-len(*b))]...)
	return len(p), nil
}
