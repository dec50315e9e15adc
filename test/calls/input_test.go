//go:build linux

package calls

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
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestCallInputComesBack(t *testing.T) {
	s := rig.SharedSession(t)
	for _, size := range []int{0, 1, rig.UnlessShort(1<<20, 64<<10), rig.UnlessShort(5<<20, 1<<20) + 1} {
		data := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(data)
		cmd := s.Command(rig.Context(t), "cat")
		cmd.Stdin = iotest.DataErrReader(bytes.NewReader(data))
		if got := rig.Output(t, cmd); got != string(data) {
			t.Errorf("sent %d bytes, and got %d that differ", size, len(got))
		}
	}
}

func TestCallWithoutInputReadsEOF(t *testing.T) {
	rig.WantOutput(t, rig.SharedSession(t), "wc -c", "0\n")
}

func TestCallNeedNotReadItsInput(t *testing.T) {
	s := rig.SharedSession(t)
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
		cmd := rig.Script(t, s, c.script)
		cmd.Stdin = c.stdin
		if got := rig.Output(t, cmd); got != "ok\n" {
			t.Errorf("%q printed %q", c.script, got)
		}
	}
}

func TestFailedReadIsNotEOF(t *testing.T) {
	s, errBroken := rig.SharedSession(t), errors.New("the reader broke")
	dir := rig.GuestTempDir(t, s)
	cut := func(cmd *host.Cmd) {
		t.Helper()
		cmd.Stdin = io.MultiReader(strings.NewReader("half"), iotest.ErrReader(errBroken))
		if err := cmd.Run(); !errors.Is(err, errBroken) || cmd.Result != nil {
			t.Errorf("got %v and the result %v, want the reader's error and none", err, cmd.Result)
		}
	}
	cut(rig.Script(t, s, "cat && touch "+dir+"/whole"))
	rig.WantOutput(t, s, "ls "+dir, "")

	cut(rig.ScriptWithID(t, s, "cat"))
	retry := rig.ScriptWithID(t, s, "cat")
	retry.Stdin = strings.NewReader("half and half")
	if rig.Output(t, retry) != "half and half" {
		t.Error("the retry did not finish the input")
	}
}

// startWriting starts a Cmd for a call of cat, and returns once a line of its input has come back.
func startWriting(t *testing.T, cmd *host.Cmd, line string) {
	t.Helper()
	stdin, stdout := rig.StdinPipe(t, cmd), rig.StartReading(t, cmd)
	_, err := io.WriteString(stdin, line)
	rig.Must(t, err)
	rig.WantNext(t, stdout, line)
}

func TestRetryWithOtherInputConflicts(t *testing.T) {
	s := rig.SharedSession(t)
	retry := func(input string) *host.Cmd {
		cmd := rig.ScriptWithID(t, s, "cat")
		cmd.Stdin = strings.NewReader(input)
		return cmd
	}
	first := rig.ScriptWithID(t, s, "cat")
	startWriting(t, first, "one\n")
	rig.Must(t, first.Detach())
	for _, other := range []string{"ONE\ntwo\n", "on", ""} {
		rig.WantKind(t, retry(other).Run(), host.ErrIDConflict, "other input")
	}

	whole := "one\n" + rig.SeqOutput(200000) // more than the flow-control window
	for range 2 {
		if got := rig.Output(t, retry(whole)); got != whole {
			t.Errorf("with the same input, got %d bytes: %.20q", len(got), got)
		}
	}
	for _, other := range []string{"ONE" + whole[3:], whole + "more", "one\n", ""} {
		rig.WantKind(t, retry(other).Run(), host.ErrIDConflict, "other input")
	}
	if rig.Output(t, rig.ScriptWithID(t, s, "cat")) != whole {
		t.Error("a retry that offers no input did not get the output")
	}
}

func TestOneClientAtATimeWritesInput(t *testing.T) {
	ctx, s := rig.Context(t), rig.SharedSession(t)
	starter := rig.ScriptWithID(t, s, "cat; echo ended; exec sleep 600")
	rig.StdinPipe(t, starter)
	rig.Must(t, starter.Detach())

	// All three clients attach before any of them writes.
	first, refused, later := s.Attach(ctx, t.Name()), s.Attach(ctx, t.Name()), s.Attach(ctx, t.Name())
	refusedIn, laterIn := rig.StdinPipe(t, refused), rig.StdinPipe(t, later)
	rig.Must(t, refused.Start())
	laterOut := rig.StartReading(t, later)
	startWriting(t, first, "echo hi\n")
	fmt.Fprintln(refusedIn, "echo no thanks to that")
	rig.WantKind(t, refused.Wait(), host.ErrLocked, "another client")

	rig.Must(t, first.Detach())
	fmt.Fprintln(laterIn, "echo my turn now")
	laterIn.Close()
	rig.WantNext(t, laterOut, "echo hi\necho my turn now\nended\n")

	last := s.Attach(ctx, t.Name())
	last.Stdin = strings.NewReader("more\n")
	rig.WantKind(t, last.Run(), fs.ErrInvalid, "takes no input")
	rig.Must(t, later.Kill())
	rig.WantEnding(t, later, later.Wait(), rig.Killed)
}

func TestInputForACallThatHasEndedIsRefused(t *testing.T) {
	s := rig.SharedSession(t)
	rig.Output(t, rig.ScriptWithID(t, s, "true"))
	cmd := s.Attach(rig.Context(t), t.Name())
	cmd.Stdin = strings.NewReader("more\n")
	rig.WantKind(t, cmd.Run(), fs.ErrInvalid, "has ended")
}

func TestCallConversesOverPipes(t *testing.T) {
	cmd := rig.Script(t, rig.SharedSession(t), `while read -r line; do echo "out $line"; echo "err $line" >&2; done; echo bye`)
	stdin := rig.StdinPipe(t, cmd)
	stderr, err := cmd.StderrPipe()
	rig.Must(t, err)
	stdout := rig.StartReading(t, cmd)
	for _, line := range []string{"one\n", "two\n"} {
		if _, err := io.WriteString(stdin, line); err != nil {
			t.Fatal(err)
		}
		rig.WantNext(t, stdout, "out "+line)
		rig.WantNext(t, stderr, "err "+line)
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
	cmd := rig.Script(t, rig.SharedSession(t), "echo e >/dev/stderr; cat /dev/stdin")
	cmd.User, cmd.Stdin = "1000", strings.NewReader("in\n")
	if r := rig.Try(t, cmd); r.Err != nil || r.Stdout != "in\n" || r.Stderr != "e\n" {
		t.Errorf("got stdout %q, stderr %q and %v", r.Stdout, r.Stderr, r.Err)
	}
}
