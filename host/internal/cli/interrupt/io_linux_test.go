package interrupt

import (
	"context"
	"errors"
	"io"
	"os"
	"strconv"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// closedPipe returns a pipe that holds text, and whose write end is closed.
func closedPipe(t *testing.T, text string) *os.File {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.Close() })
	defer w.Close()
	if _, err := w.WriteString(text); err != nil {
		t.Fatal(err)
	}
	return r
}

func TestInputThatIsWholeEnds(t *testing.T) {
	if got, err := io.ReadAll(NewReader(t.Context(), closedPipe(t, "whole"))); string(got) != "whole" || err != nil {
		t.Errorf("got %q and %v", got, err)
	}
}

func TestInputThatASignalCutsDoesNotEnd(t *testing.T) {
	for range 200 {
		in := NewReader(Context(), closedPipe(t, ""))
		if err := syscall.Kill(os.Getpid(), syscall.SIGTERM); err != nil {
			t.Fatal(err)
		}
		if _, err := in.Read(make([]byte, 1)); !errors.Is(err, SignalError(syscall.SIGTERM)) {
			t.Fatalf("got %v, want the signal", err)
		}
		<-received
	}
}

func TestInputStopsWaitingWithItsContext(t *testing.T) {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	defer w.Close()
	ctx, cancel := context.WithCancel(t.Context())
	go cancel()
	if _, err := io.ReadAll(NewReader(ctx, r)); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestInputFromATerminalThatHangsUpDoesNotEnd(t *testing.T) {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer master.Close()
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	if err := errors.Join(err, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0)); err != nil {
		t.Fatal(err)
	}
	terminal, err := os.OpenFile("/dev/pts/"+strconv.Itoa(number), os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer terminal.Close()
	in := NewReader(t.Context(), terminal)
	master.Close()
	if _, err := io.ReadAll(in); !errors.Is(err, SignalError(syscall.SIGHUP)) {
		t.Errorf("got %v, want a hangup", err)
	}
}
