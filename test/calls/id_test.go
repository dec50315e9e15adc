//go:build linux

package calls

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestIDRunsOnce(t *testing.T) {
	s := rig.SharedSession(t)
	runs := rig.GuestTempDir(t, s) + "/runs"
	text := "echo x >>" + runs + "; echo out; echo err >&2; exit 7"
	id := "\x00\xff" + t.Name()
	for _, env := range [][]string{{"A=1", "B=2"}, {"B=2", "A=1"}} {
		cmd := rig.Script(t, s, text)
		cmd.ID, cmd.Env = id, env
		if r := rig.Try(t, cmd); r.Stdout != "out\n" || r.Stderr != "err\n" || r.ExitCode != 7 {
			t.Errorf("got %q, %q and %v", r.Stdout, r.Stderr, r.Result)
		}
	}
	rig.WantOutput(t, s, "cat "+runs, "x\n")

	for name, change := range map[string]func(*host.Cmd){
		"arguments":   func(c *host.Cmd) { c.Args[2] += " " },
		"environment": func(c *host.Cmd) { c.Env[0] = "A=3" },
		"directory":   func(c *host.Cmd) { c.Dir = "/tmp" },
		"user":        func(c *host.Cmd) { c.User = "agent" },
	} {
		cmd := rig.Script(t, s, text)
		cmd.ID, cmd.Env = id, []string{"A=1", "B=2"}
		change(cmd)
		if err := cmd.Run(); !errors.Is(err, host.ErrIDConflict) || !strings.Contains(err.Error(), t.Name()) {
			t.Errorf("with other %s: got %v, want a conflict that names the ID", name, err)
		}
		if killErr, detachErr := cmd.Kill(), cmd.Detach(); killErr == nil || !errors.Is(detachErr, host.ErrIDConflict) {
			t.Errorf("after that, Kill gave %v and Detach %v; want both to leave the first call alone", killErr, detachErr)
		}
	}
}

func TestUnknownID(t *testing.T) {
	s := rig.SharedSession(t)
	ctx := rig.Context(t)
	for _, id := range []string{"nope", ""} {
		errs := []error{s.Attach(ctx, id).Run(), s.Kill(ctx, id)}
		for _, err := range s.Follow(ctx, id, 0) {
			errs = append(errs, err)
		}
		for _, err := range errs {
			if len(errs) != 3 || !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), `"`+id+`"`) {
				t.Errorf("got %v, want an error that names the missing ID %q", err, id)
			}
		}
	}
	long := rig.ScriptAs(t, s, strings.Repeat("x", 257), "true")
	if err := long.Run(); !errors.Is(err, fs.ErrInvalid) {
		t.Errorf("an ID of 257 bytes: %v", err)
	}
}

func TestIDThatCouldNotStartHasEnded(t *testing.T) {
	s := rig.SharedSession(t)
	program := "/tmp/late-" + rand.Text()
	for range 2 {
		cmd := s.Command(rig.Context(t), program)
		cmd.ID = program
		if err := cmd.Run(); cmd.Result == nil || cmd.Result.Outcome != host.NotStarted {
			t.Errorf("got %+v, %v", cmd.Result, err)
		}
		rig.Output(t, rig.Script(t, s, "ln -sf /bin/true "+program))
	}
}

// Cancelling the context of a call with an ID only detaches the caller. A retry then continues the call's input.
func TestIDSurvivesItsCaller(t *testing.T) {
	s := rig.SharedSession(t)
	ctx, cancel := context.WithCancel(rig.Context(t))
	first := s.Command(ctx, "cat")
	first.ID = t.Name()
	stdin, _ := first.StdinPipe()
	stdout, _ := first.StdoutPipe()
	rig.Must(t, first.Start())
	fmt.Fprintln(stdin, "one")
	if line, err := bufio.NewReader(stdout).ReadString('\n'); line != "one\n" {
		t.Fatalf("read %q, %v", line, err)
	}
	cancel()
	if err := first.Wait(); !errors.Is(err, context.Canceled) {
		t.Fatalf("Wait gave %v", err)
	}

	again := s.Command(rig.Context(t), "cat")
	again.ID, again.Stdin = t.Name(), strings.NewReader("one\ntwo\n")
	if got := rig.Output(t, again); got != "one\ntwo\n" {
		t.Errorf("the retry printed %q", got)
	}
}

func TestAttachAddsToInput(t *testing.T) {
	s := rig.SharedSession(t)
	first := rig.ScriptWithID(t, s, "cat")
	stdin, _ := first.StdinPipe()
	rig.Must(t, first.Start())
	fmt.Fprintln(stdin, "one")
	for event, err := range s.Follow(rig.Context(t), t.Name(), 0) {
		if string(event.Data) != "one\n" {
			t.Fatalf("got %q, %v", event.Data, err)
		}
		break
	}
	rig.Must(t, first.Detach())
	attached := s.Attach(rig.Context(t), t.Name())
	attached.Stdin = strings.NewReader("two\n")
	if got := rig.Output(t, attached); got != "one\ntwo\n" {
		t.Errorf("the attached Cmd got %q", got)
	}
}

func TestFollowFromAnyOffset(t *testing.T) {
	s := rig.SharedSession(t)
	// Each write waits until the previous write has arrived, because two pipes have no common order.
	cmd := rig.ScriptWithID(t, s, "printf abc; read -r _; printf de >&2; read -r _; printf fghijklmnop; exit 3")
	stdin, _ := cmd.StdinPipe()
	stderr, _ := cmd.StderrPipe()
	stdout := rig.StartReading(t, cmd)
	rig.WantNext(t, stdout, "abc")
	fmt.Fprintln(stdin)
	rig.WantNext(t, stderr, "de")
	fmt.Fprintln(stdin)
	rig.WantNext(t, stdout, "fghijklmnop")
	if err := cmd.Wait(); cmd.Result == nil {
		t.Fatal(err)
	}
	for offset, want := range map[int64]string{
		0: "abc[de]fghijklmnop", 2: "c[de]fghijklmnop", 4: "[e]fghijklmnop", 15: "p", 16: "", 99: "",
	} {
		if got := rig.Transcript(rig.FollowAll(t, s, t.Name(), offset)); got != want+"{exit status 3}" {
			t.Errorf("from %d: got %q, want %q and the result", offset, got, want)
		}
	}
}

// The client that starts a call gets all of its output. Later readers get the head, the tail and the exact gap.
func TestLongOutputKeepsHeadAndTail(t *testing.T) {
	const text, kept = "seq 1 1200000", 4 << 20
	all := rig.SeqOutput(1200000)
	lost := int64(len(all) - 2*kept)
	head, tail := all[:kept], all[len(all)-kept:]
	s := rig.SharedSession(t)
	if got := rig.Output(t, rig.ScriptWithID(t, s, text)); got != all {
		t.Errorf("the starter got %d bytes, want exactly the %d written", len(got), len(all))
	}
	if rig.Transcript(rig.FollowAll(t, s, t.Name(), 0)) != fmt.Sprintf("%s{%d lost}%s{exit status 0}", head, lost, tail) {
		t.Error("a follower did not get the head, the gap and the tail")
	}
	replay := rig.ScriptWithID(t, s, text)
	r := rig.Try(t, replay)
	if r.Stdout != head+tail || !r.Success() || !errors.Is(r.Err, host.ErrOutputLost) || !slices.Equal(replay.Gaps, []host.Gap{{Offset: kept, Length: lost}}) {
		t.Errorf("the replay got %d bytes, gaps %v and error %v", len(r.Stdout), replay.Gaps, r.Err)
	}
}

func TestFollowerNeverSlowsTheCall(t *testing.T) {
	s := rig.SharedSession(t)
	gate := rig.GuestTempDir(t, s) + "/gate"
	rig.WantOutput(t, s, "mkfifo "+gate, "")
	rig.Must(t, rig.ScriptWithID(t, s, "echo ready; cat "+gate+"; head -c 9000000 /dev/zero").Detach())
	for _, err := range s.Follow(rig.Context(t), t.Name(), 0) {
		rig.Must(t, err)
		// This follower is stalled for as long as the loop's body runs.
		rig.WantOutput(t, s, ": >"+gate, "")
		if got := rig.Transcript(rig.FollowAll(t, s, t.Name(), 1<<30)); got != "{exit status 0}" {
			t.Errorf("got %q", got)
		}
		break
	}
}

func TestSignalAndKillByID(t *testing.T) {
	s := rig.SharedSession(t)
	ctx := rig.Context(t)
	cmd := rig.ScriptWithID(t, s, `setsid sleep 600 >/dev/null 2>&1 & trap 'exit 5' USR1; until [ "$(ps -o sid= $!)" -eq $! ]; do :; done; echo $!; wait`)
	stdout, _ := cmd.StdoutPipe()
	rig.Must(t, cmd.Start())
	var leftover int
	if _, err := fmt.Fscan(stdout, &leftover); err != nil {
		t.Fatal(err)
	}
	rig.Must(t, s.Signal(ctx, t.Name(), syscall.SIGUSR1))
	if err := cmd.Wait(); cmd.Result == nil || cmd.Result.ExitCode != 5 {
		t.Fatalf("the trap did not run: %v", err)
	}
	alive := fmt.Sprintf("grep -qs sleep /proc/%d/cmdline; echo $?", leftover)
	rig.WantOutput(t, s, alive, "0\n")
	rig.Must(t, s.Kill(ctx, t.Name()))
	if got := rig.Output(t, rig.Script(t, s, alive)); got == "0\n" {
		t.Error("the finished call's leftover survived Kill")
	}
}

// Records outlast sleep and a full disk, and the tenant can't see them.
func TestRecordsOutlastSleepAndAFullDisk(t *testing.T) {
	t.Parallel()
	ctx, s := rig.Context(t), rig.NewSession(t, rig.SharedDaemon(t), host.Spec{Disk: 256 << 20})
	run := func(id, text string) rig.Report { return rig.Try(t, rig.ScriptAs(t, s, id, text)) }
	run("before", "echo once; echo x >>/n")
	waiting := rig.ScriptAs(t, s, "waiting", "sleep 600")
	rig.Must(t, waiting.Start())
	rig.WantOutput(t, s, `find / -xdev -name calls.db; ls /run/disk /run/layers 2>/dev/null
mkdir /many; python3 -c '
import itertools
try:
    for i in itertools.count(): open(f"/many/{i}", "w").close()
except OSError as e: print(e.strerror)'
cat /dev/zero 2>&1 >>/many/0 | grep -o 'No space.*'`, "No space left on device\nNo space left on device\n")
	full := run("full", "head -c 3000000 /dev/zero")
	rig.Must(t, s.Sleep(ctx))
	if err := waiting.Wait(); !errors.Is(err, host.ErrInterrupted) {
		t.Errorf("the call that sleep ended gave %v", err)
	}

	if r := run("before", "echo once; echo x >>/n"); r.Stdout != "once\n" || r.Err != nil {
		t.Errorf("the replay gave %q, %v", r.Stdout, r.Err)
	}
	rig.WantOutput(t, s, "cat /n", "x\n")
	if r := run("full", "head -c 3000000 /dev/zero"); r.Err != nil || len(r.Stdout) != 3000000 || !reflect.DeepEqual(r.Result, full.Result) {
		t.Errorf("the replay of a call on a full disk gave %d bytes, %v", len(r.Stdout), r.Err)
	}
	var listed bytes.Buffer
	for call, err := range s.Calls(ctx) {
		rig.Must(t, err)
		fmt.Fprintln(&listed, call.ID, call.Args[2], call.Result.Outcome)
	}
	if want := "before echo once; echo x >>/n exited\nwaiting sleep 600 interrupted\nfull head -c 3000000 /dev/zero exited\n"; listed.String() != want {
		t.Errorf("the calls are\n%swant\n%s", &listed, want)
	}
}

func TestReattachFromTheLastOffset(t *testing.T) {
	s := rig.SharedSession(t)
	for name, ended := range map[string]bool{"while it runs": false, "once it has ended": true} {
		t.Run(name, func(t *testing.T) { checkReattach(t, s, ended) })
	}
}

// checkReattach detaches from a call after ten lines. It follows the call again while it runs, or after it has ended.
func checkReattach(t *testing.T, s *host.Session, ended bool) {
	ctx, disconnect := context.WithCancel(rig.Context(t))
	defer disconnect()
	cmd := s.Command(ctx, "sh", "-c", "seq 10; cat left; seq 11 30; cat back; seq 31 50; exit 7")
	cmd.ID, cmd.Dir = t.Name(), rig.GuestDirWith(t, s, "mkfifo left back")
	rig.WantNext(t, rig.StartReading(t, cmd), rig.SeqOutput(10))
	disconnect()
	if err := cmd.Wait(); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want to have left the call", err)
	}
	rig.WantOutput(t, s, ": >"+cmd.Dir+"/left", "")
	finish := sync.OnceFunc(func() { rig.WantOutput(t, s, ": >"+cmd.Dir+"/back", "") })
	if ended {
		finish()
		rig.FollowAll(t, s, cmd.ID, 0)
	}
	var events []host.Event
	for event, err := range s.Follow(rig.Context(t), cmd.ID, int64(len(rig.SeqOutput(10)))) {
		rig.Must(t, err)
		events = append(events, event)
		finish()
	}
	if got := rig.SeqOutput(10) + rig.Transcript(events); got != rig.SeqOutput(50)+"{exit status 7}" {
		t.Errorf("got %q, want 1 to 50 and exit status 7", got)
	}
}
