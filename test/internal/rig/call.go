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

// Script returns a call that runs text with sh -c.
func Script(t testing.TB, s *host.Session, text string) *host.Cmd {
	return s.Command(Context(t), "sh", "-c", text)
}

// ScriptAs is like Script, and gives the call an ID.
func ScriptAs(t testing.TB, s *host.Session, id, text string) *host.Cmd {
	cmd := Script(t, s, text)
	cmd.ID = id
	return cmd
}

// ScriptWithID is like Script, and gives the call the test's name as its ID.
func ScriptWithID(t *testing.T, s *host.Session, text string) *host.Cmd {
	return ScriptAs(t, s, t.Name(), text)
}

// ShellScript returns a call that runs text in a named shell of the test's own.
func ShellScript(t *testing.T, s *host.Session, text string) *host.Cmd {
	cmd := s.Command(Context(t), text)
	cmd.Shell = Slug(t)
	return cmd
}

// Slug returns the test's name in a form that is valid for a shell or a service.
func Slug(t *testing.T) string { return strings.ToLower(strings.ReplaceAll(t.Name(), "/", "-")) }

// A Report is a call's result, output and error.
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
	Must(t, err)
	t.Cleanup(func() { stdout.Close() }) // not every test waits for its call
	Must(t, cmd.Start())
	return bufio.NewReader(stdout)
}

// StdinPipe returns the input of a call that has not started yet.
func StdinPipe(t *testing.T, cmd *host.Cmd) io.WriteCloser {
	t.Helper()
	stdin, err := cmd.StdinPipe()
	Must(t, err)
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

// WantEnding checks how a call ended, and that err is an *ExitError with the call's result.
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

// KillCall kills a call and waits for it. It is no error if the OOM killer came first.
func KillCall(t *testing.T, cmd *host.Cmd) {
	t.Helper()
	if err := cmd.Kill(); err != nil {
		t.Error(err)
	}
	if err := cmd.Wait(); cmd.Result == nil || cmd.Result.Signal != syscall.SIGKILL || cmd.Result.Outcome == host.Interrupted {
		t.Errorf("%.80q: %v, want it killed", cmd.Args, err)
	}
}

// FollowAll returns a call's events from an offset. It checks that each event starts where the previous one ended.
func FollowAll(t *testing.T, s *host.Session, id string, offset int64) []host.Event {
	t.Helper()
	var events []host.Event
	for event, err := range s.Follow(Context(t), id, offset) {
		Must(t, err)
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

// SendTurn sends a message to the harness, and returns the turn's transcript and error.
func SendTurn(t *testing.T, s *host.Session, id, text string) (_ string, err error) {
	var events []host.Event
	for event, failure := range s.Send(Context(t), id, text) {
		events, err = append(events, event), failure
	}
	return Transcript(events), err
}

// SeqOutput returns what `seq 1 last` prints.
func SeqOutput(last int) string {
	var text strings.Builder
	for i := range last {
		fmt.Fprintln(&text, i+1)
	}
	return text.String()
}
