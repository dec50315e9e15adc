package host

import (
	"errors"
	"io/fs"
	"os"
	"testing"
)

func TestRefusedStartClosesItsPipes(t *testing.T) {
	cmd := (&Session{name: "s"}).Command(t.Context(), "cat")
	cmd.ID, cmd.Service = "id", "service"
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); !errors.Is(err, fs.ErrInvalid) {
		t.Fatalf("got %v, want a refusal", err)
	}
	for _, end := range []any{stdin, stdout, cmd.Stdin, cmd.Stdout} {
		if err := end.(*os.File).Close(); !errors.Is(err, os.ErrClosed) {
			t.Errorf("an end of a pipe was left open")
		}
	}
}

func TestFailedCallAlsoReportsLostOutput(t *testing.T) {
	failed := &Result{Outcome: Exited, ExitCode: 1}
	if err := failed.err(nil); errors.Is(err, ErrOutputLost) {
		t.Errorf("with no gap, got %v", err)
	}
	err := failed.err([]Gap{{Offset: 4, Length: 2}})
	if exit, ok := errors.AsType[*ExitError](err); !ok || exit.ExitCode != 1 || !errors.Is(err, ErrOutputLost) {
		t.Errorf("with a gap, got %v", err)
	}
}
