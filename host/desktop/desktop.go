// Package desktop takes screenshots of a session's X display and sends it keyboard and mouse input.
// It is for agents that use a computer as a person does.
//
// Each action is an ordinary call that runs sh, xdotool, xmodmap or xwd. The image stock:desktop has them all.
// An action therefore wakes the session, and waits for a boot that is in progress.
// It returns once the display has accepted the input, which may be before a program has redrawn its window.
package desktop

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"image"
	"io"
	"io/fs"
	"strconv"
	"strings"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/printable"
)

// ErrNoDisplay means that the session's image has no display, or that the display is not running.
var ErrNoDisplay = errors.New("the session has no display")

// A Desktop is the display that a session's DISPLAY names, by default :0.
// It is safe for concurrent use, and does one action at a time.
type Desktop struct {
	session *host.Session
	lock    chan struct{} // held during an action
	spares  spareKeys
}

// New returns a session's desktop. It does not wake the session.
func New(s *host.Session) *Desktop { return &Desktop{session: s, lock: make(chan struct{}, 1)} }

// Screenshot returns the whole screen, without the pointer. The screen may be up to 8192 pixels wide and high.
func (d *Desktop) Screenshot(ctx context.Context) (screen *image.RGBA, err error) {
	err = d.do(ctx, "screenshot", func() error {
		dump, w := io.Pipe()
		decoded := make(chan error, 1)
		go func() {
			var err error
			screen, err = decodeXWD(dump)
			dump.CloseWithError(cmp.Or(err, errors.New("xwd wrote more than a screen")))
			decoded <- err
		}()
		err := d.run(ctx, w, image.Point{}, "", "xwd", "-root", "-silent")
		w.Close()
		return cmp.Or(err, <-decoded)
	})
	if err != nil {
		return nil, err
	}
	return screen, nil
}

// do runs an action while it holds the lock, and wraps the action's error.
func (d *Desktop) do(ctx context.Context, op string, action func() error) (err error) {
	select {
	case d.lock <- struct{}{}:
		defer func() { <-d.lock }()
		err = action()
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err == nil {
		return nil
	}
	if inner, ok := errors.AsType[*host.Error](err); ok {
		err = inner.Err
	}
	return &host.Error{Op: op, Session: d.session.Name(), Err: err}
}

//go:embed on-display.sh
var onDisplay string

// The exit statuses of on-display.sh.
const (
	statusNoDisplay = 90
	statusOffScreen = 91
)

// run runs a program once the display is up. First it checks that corner is on the screen, and applies keymap, if any.
func (d *Desktop) run(ctx context.Context, stdout io.Writer, corner image.Point, keymap string, args ...string) error {
	var stderr errorText
	cmd := d.session.Command(ctx, "sh", "-c", onDisplay, "desktop", strconv.Itoa(corner.X), strconv.Itoa(corner.Y), keymap)
	cmd.Args = append(cmd.Args, args...)
	cmd.Dir = "/"
	cmd.Stdout = stdout
	cmd.Stderr = &stderr
	err := cmd.Run()
	switch r := cmd.Result; {
	case r == nil:
		return err
	case r.StartFailure == host.ProgramNotFound:
		return fmt.Errorf("%w: its image has no sh; create one with the image stock:desktop", ErrNoDisplay)
	case r.Outcome != host.Exited:
		return err
	case r.ExitCode == statusNoDisplay:
		return fmt.Errorf("%w: %s", ErrNoDisplay, &stderr)
	case r.ExitCode == statusOffScreen:
		return invalid("%s", &stderr)
	case strings.Contains(stderr.String(), "No such key name"): // xdotool only warns of this, and exits with 0
		return invalid("%.80q has a key that X does not know; use its names, such as Return, BackSpace, Page_Down, F5 and plus",
			strings.TrimSuffix(args[len(args)-1], "+"))
	case r.ExitCode != 0:
		return fmt.Errorf("%s failed: %s", args[0], &stderr)
	}
	return err
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", fs.ErrInvalid, fmt.Sprintf(format, args...))
}

// An errorText keeps the start of a program's stderr, for use in an error message.
type errorText []byte

func (e *errorText) Write(p []byte) (int, error) {
	*e = append(*e, p[:min(len(p), 1024-len(*e))]...)
	return len(p), nil
}

func (e *errorText) String() string {
	return printable.Line(strings.Join(strings.Fields(string(*e)), " "))
}
