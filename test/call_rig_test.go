//go:build linux

package test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
)

// script returns a call of sh -c.
func script(t testing.TB, s *host.Session, text string) *host.Cmd {
	return s.Command(testContext(t), "sh", "-c", text)
}

// withID returns a script's call under an ID of the test's own.
func withID(t *testing.T, s *host.Session, text string) *host.Cmd {
	cmd := script(t, s, text)
	cmd.ID = t.Name()
	return cmd
}

// A report is all that came of a call.
type report struct {
	*host.Result
	stdout, stderr string
	err            error
}

// try runs a call that may fail, but must have a result.
func try(t testing.TB, cmd *host.Cmd) report {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if cmd.Result == nil {
		t.Fatalf("%.200q has no result: %v\nstdout: %.2000s\nstderr: %.2000s", cmd.Args, err, &stdout, &stderr)
	}
	return report{cmd.Result, stdout.String(), stderr.String(), err}
}

// output runs a call that must succeed, and returns its stdout.
func output(t testing.TB, cmd *host.Cmd) string {
	t.Helper()
	r := try(t, cmd)
	if r.err != nil {
		t.Fatalf("%.200q: %v\nstdout: %.2000s\nstderr: %.2000s", cmd.Args, r.err, r.stdout, r.stderr)
	}
	return r.stdout
}

// expect runs a script that must succeed and print exactly want.
func expect(t testing.TB, s *host.Session, text, want string) {
	t.Helper()
	if got := output(t, script(t, s, text)); got != want {
		t.Errorf("%.200q printed %.2000q, want %.2000q", text, got, want)
	}
}

// startReading starts a call, and returns its stdout.
func startReading(t *testing.T, cmd *host.Cmd) *bufio.Reader {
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

// startUntil starts a call, and returns its first line of output that holds sign. The rest is discarded.
func startUntil(t *testing.T, cmd *host.Cmd, sign string) string {
	t.Helper()
	pipe, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	var seen string
	for lines := bufio.NewReader(pipe); ; {
		line, err := lines.ReadString('\n')
		if strings.Contains(line, sign) {
			go func() { _, _ = io.Copy(io.Discard, lines) }()
			return line
		}
		if seen += line; err != nil {
			t.Fatalf("%.200q ended (%v) without printing %q: %.2000s", cmd.Args, cmd.Wait(), sign, seen)
		}
	}
}

func inputPipe(t *testing.T, cmd *host.Cmd) io.WriteCloser {
	t.Helper()
	stdin, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	return stdin
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// guestTemp returns a new directory in the guest.
func guestTemp(t *testing.T, s *host.Session) string {
	return strings.TrimSpace(output(t, script(t, s, "mktemp -d")))
}

// seqOutput is what `seq 1 last` prints.
func seqOutput(last int) string {
	var text strings.Builder
	for i := range last {
		fmt.Fprintln(&text, i+1)
	}
	return text.String()
}

// What `cksum` says of `seq 1 1000`.
const seqChecksum = "1830648734 3893\n"
