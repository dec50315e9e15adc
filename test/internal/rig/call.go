//go:build linux

package rig

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"

	"github.com/waxvm/waxvm/host"
)

// Script returns a call of sh -c.
func Script(t testing.TB, s *host.Session, text string) *host.Cmd {
	return s.Command(Context(t), "sh", "-c", text)
}

// ScriptWithID returns a script's call under an ID of the test's own.
func ScriptWithID(t *testing.T, s *host.Session, text string) *host.Cmd {
	cmd := Script(t, s, text)
	cmd.ID = t.Name()
	return cmd
}

// ShellScript returns a script's call in a shell of the test's own.
func ShellScript(t *testing.T, s *host.Session, text string) *host.Cmd {
	cmd := s.Command(Context(t), text)
	cmd.Shell = Slug(t)
	return cmd
}

// Slug is the test's name, as a shell or service can have it.
func Slug(t *testing.T) string { return strings.ToLower(strings.ReplaceAll(t.Name(), "/", "-")) }

// A Report is all that came of a call.
type Report struct {
	*host.Result
	Stdout, Stderr string
	Err            error
}

// Try runs a call that may fail, but must have a result.
func Try(t testing.TB, cmd *host.Cmd) Report {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if cmd.Result == nil {
		t.Fatalf("%.200q has no result: %v\nstdout: %.2000s\nstderr: %.2000s", cmd.Args, err, &stdout, &stderr)
	}
	return Report{cmd.Result, stdout.String(), stderr.String(), err}
}

// Output runs a call that must succeed, and returns its stdout.
func Output(t testing.TB, cmd *host.Cmd) string {
	t.Helper()
	r := Try(t, cmd)
	if r.Err != nil {
		t.Fatalf("%.200q: %v\nstdout: %.2000s\nstderr: %.2000s", cmd.Args, r.Err, r.Stdout, r.Stderr)
	}
	return r.Stdout
}

// WantOutput runs a script that must succeed and print exactly want.
func WantOutput(t testing.TB, s *host.Session, text, want string) {
	t.Helper()
	if got := Output(t, Script(t, s, text)); got != want {
		t.Errorf("%.200q printed %.2000q, want %.2000q", text, got, want)
	}
}

// StartReading starts a call, and returns its stdout.
func StartReading(t *testing.T, cmd *host.Cmd) *bufio.Reader {
	t.Helper()
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	return bufio.NewReader(stdout)
}

func StdinPipe(t *testing.T, cmd *host.Cmd) io.WriteCloser {
	t.Helper()
	stdin, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	return stdin
}

// An Ending is the part of a result that says how its call ended.
type Ending struct {
	Outcome host.Outcome
	Code    int
	Signal  syscall.Signal
}

// These are the endings of a call that was killed, and of a call whose VM died.
var (
	Killed      = Ending{host.Signaled, -1, syscall.SIGKILL}
	Interrupted = Ending{host.Interrupted, -1, 0}
)

// WantEnding checks a call's result, and that its error is the *ExitError for that.
func WantEnding(t *testing.T, cmd *host.Cmd, err error, want Ending) {
	t.Helper()
	exit, ok := errors.AsType[*host.ExitError](err)
	if !ok || exit.Result != cmd.Result {
		t.Fatalf("%q gave %v and the result %v, want an *ExitError with that result", cmd.Args, err, cmd.Result)
	}
	if got := (Ending{exit.Outcome, exit.ExitCode, exit.Signal}); got != want {
		t.Errorf("%q ended as %v, want %v", cmd.Args, got, want)
	}
	if errors.Is(err, host.ErrInterrupted) != (want.Outcome == host.Interrupted) {
		t.Errorf("%q: errors.Is(%v, ErrInterrupted) is wrong", cmd.Args, err)
	}
}

// KillCall kills a call, unless lack of memory already has.
func KillCall(t *testing.T, cmd *host.Cmd) {
	t.Helper()
	if err := cmd.Kill(); err != nil {
		t.Error(err)
	}
	if err := cmd.Wait(); cmd.Result == nil || cmd.Result.Signal != syscall.SIGKILL || cmd.Result.Outcome == host.Interrupted {
		t.Errorf("%.80q: %v, want it killed", cmd.Args, err)
	}
}

// FollowAll returns a call's events from an offset, which must each start where the last ended.
func FollowAll(t *testing.T, s *host.Session, id string, offset int64) []host.Event {
	t.Helper()
	var events []host.Event
	for event, err := range s.Follow(Context(t), id, offset) {
		if err != nil {
			t.Fatal(err)
		}
		if event.Offset != offset {
			t.Fatalf("an event starts at %d, want %d", event.Offset, offset)
		}
		events, offset = append(events, event), event.Next()
	}
	return events
}

// Transcript writes events as text: output as it is, stderr in brackets, and gaps and the result in braces.
func Transcript(events []host.Event) string {
	var text strings.Builder
	for _, event := range events {
		switch {
		case event.Result != nil:
			fmt.Fprintf(&text, "{%v}", event.Result)
		case event.Lost > 0:
			fmt.Fprintf(&text, "{%d lost}", event.Lost)
		case event.Stderr:
			fmt.Fprintf(&text, "[%s]", event.Data)
		default:
			text.Write(event.Data)
		}
	}
	return text.String()
}

// SendTurn returns the transcript of a turn, and its error.
func SendTurn(t *testing.T, s *host.Session, id, text string) (_ string, err error) {
	var events []host.Event
	for event, failure := range s.Send(Context(t), id, text) {
		events, err = append(events, event), failure
	}
	return Transcript(events), err
}

// SeqOutput is what `seq 1 last` prints.
func SeqOutput(last int) string {
	var text strings.Builder
	for i := range last {
		fmt.Fprintln(&text, i+1)
	}
	return text.String()
}
