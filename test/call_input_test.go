//go:build linux

package test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/waxvm/waxvm/host"
)

func TestCallInputComesBack(t *testing.T) {
	eachShared(t, func(t *testing.T, s *host.Session) {
		for _, size := range []int{0, 1, unlessShort(1<<20, 64<<10), unlessShort(5<<20, 1<<20) + 1} {
			data := make([]byte, size)
			_, _ = rand.NewChaCha8([32]byte{}).Read(data)
			cmd := s.Command(testContext(t), "cat")
			cmd.Stdin = iotest.DataErrReader(bytes.NewReader(data))
			if got := output(t, cmd); got != string(data) {
				t.Errorf("sent %d bytes, and got %d that differ", size, len(got))
			}
		}
	})
}

func TestCallWithoutInputReadsEOF(t *testing.T) {
	expect(t, sharedSession(t), "wc -c", "0\n")
}

func TestCallNeedNotReadItsInput(t *testing.T) {
	eachShared(t, func(t *testing.T, s *host.Session) {
		silent, w := io.Pipe()
		defer w.Close()
		for _, c := range []struct {
			script string
			stdin  io.Reader
		}{
			{"echo ok", silent},
			{"echo ok", rand.NewChaCha8([32]byte{})},
			{"head -c 100000 >/dev/null; exec <&-; sleep 0.1; echo ok", rand.NewChaCha8([32]byte{})},
		} {
			cmd := script(t, s, c.script)
			cmd.Stdin = c.stdin
			if got := output(t, cmd); got != "ok\n" {
				t.Errorf("%q printed %q", c.script, got)
			}
		}
	})
}

func TestFailedReadIsNoEndOfInput(t *testing.T) {
	s, errBroken := sharedSession(t), errors.New("the reader broke")
	dir := guestTemp(t, s)
	cut := func(cmd *host.Cmd) {
		t.Helper()
		cmd.Stdin = io.MultiReader(strings.NewReader("half"), iotest.ErrReader(errBroken))
		if err := cmd.Run(); !errors.Is(err, errBroken) || cmd.Result != nil {
			t.Errorf("got %v and the result %v, want the reader's error and none", err, cmd.Result)
		}
	}
	cut(script(t, s, "cat && touch "+dir+"/whole"))
	expect(t, s, "ls "+dir, "")

	cut(withID(t, s, "cat"))
	retry := withID(t, s, "cat")
	if retry.Stdin = strings.NewReader("half and half"); output(t, retry) != "half and half" {
		t.Error("the retry did not finish the input")
	}
}

// startWriting starts a Cmd for a call of cat, and returns once a line of its input has come back.
func startWriting(t *testing.T, cmd *host.Cmd, line string) {
	t.Helper()
	stdin, stdout := inputPipe(t, cmd), startReading(t, cmd)
	_, err := io.WriteString(stdin, line)
	must(t, err)
	wantNext(t, stdout, line)
}

func TestRetryWithOtherInputConflicts(t *testing.T) {
	s := sharedSession(t)
	retry := func(input string) *host.Cmd {
		cmd := withID(t, s, "cat")
		cmd.Stdin = strings.NewReader(input)
		return cmd
	}
	first := withID(t, s, "cat")
	startWriting(t, first, "one\n")
	must(t, first.Detach())
	for _, other := range []string{"ONE\ntwo\n", "on", ""} {
		wantKind(t, retry(other).Run(), host.ErrIDConflict, "other input")
	}

	whole := "one\n" + seqOutput(200000) // more than a window
	for range 2 {
		if got := output(t, retry(whole)); got != whole {
			t.Errorf("with the same input, got %d bytes: %.20q", len(got), got)
		}
	}
	for _, other := range []string{"ONE" + whole[3:], whole + "more", "one\n", ""} {
		wantKind(t, retry(other).Run(), host.ErrIDConflict, "other input")
	}
	if output(t, withID(t, s, "cat")) != whole {
		t.Error("a retry that offers no input did not get the output")
	}
}

func TestSecondWriterIsWholeOrRefused(t *testing.T) {
	ctx, s := testContext(t), sharedSession(t)
	starter := withID(t, s, "cat; echo ended; exec sleep 600")
	inputPipe(t, starter)
	must(t, starter.Detach())

	// All three join before any has written.
	first, refused, later := s.Attach(ctx, t.Name()), s.Attach(ctx, t.Name()), s.Attach(ctx, t.Name())
	refusedIn, laterIn := inputPipe(t, refused), inputPipe(t, later)
	must(t, refused.Start())
	laterOut := startReading(t, later)
	startWriting(t, first, "echo hi\n")
	fmt.Fprintln(refusedIn, "echo no thanks to that")
	wantKind(t, refused.Wait(), host.ErrLocked, "another client")

	must(t, first.Detach())
	fmt.Fprintln(laterIn, "echo my turn now")
	laterIn.Close()
	wantNext(t, laterOut, "echo hi\necho my turn now\nended\n")

	last := s.Attach(ctx, t.Name())
	last.Stdin = strings.NewReader("more\n")
	wantKind(t, last.Run(), fs.ErrInvalid, "takes no input")
	must(t, later.Kill())
	wantEnding(t, later, later.Wait(), killed)
}

func TestInputForACallThatHasEndedIsRefused(t *testing.T) {
	s := sharedSession(t)
	output(t, withID(t, s, "true"))
	cmd := s.Attach(testContext(t), t.Name())
	cmd.Stdin = strings.NewReader("more\n")
	wantKind(t, cmd.Run(), fs.ErrInvalid, "has ended")
}

func TestCallConversesOverPipes(t *testing.T) {
	cmd := script(t, sharedSession(t), `while read -r line; do echo "out $line"; echo "err $line" >&2; done; echo bye`)
	stdin := inputPipe(t, cmd)
	stderr, err := cmd.StderrPipe()
	if err != nil {
		t.Fatal(err)
	}
	stdout := startReading(t, cmd)
	for _, line := range []string{"one\n", "two\n"} {
		if _, err := io.WriteString(stdin, line); err != nil {
			t.Fatal(err)
		}
		wantNext(t, stdout, "out "+line)
		wantNext(t, stderr, "err "+line)
	}
	stdin.Close()
	if rest, err := io.ReadAll(io.MultiReader(stdout, stderr)); string(rest) != "bye\n" || err != nil {
		t.Errorf("the pipes ended with %q (%v), want bye", rest, err)
	}
	if err := cmd.Wait(); err != nil {
		t.Error(err)
	}
}

func TestCallOpensItsStreamsByPath(t *testing.T) {
	cmd := script(t, sharedSession(t), "echo e >/dev/stderr; cat /dev/stdin")
	cmd.User, cmd.Stdin = "1000", strings.NewReader("in\n")
	if r := try(t, cmd); r.err != nil || r.stdout != "in\n" || r.stderr != "e\n" {
		t.Errorf("got stdout %q, stderr %q and %v", r.stdout, r.stderr, r.err)
	}
}
