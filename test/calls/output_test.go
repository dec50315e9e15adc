//go:build linux

package calls

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestCallOutputIsNeverCut(t *testing.T) { raceOutputWithExit(t, rig.UnlessShort(10, 2)) }

// raceOutputWithExit makes calls that exit while their pipes are still full.
func raceOutputWithExit(t *testing.T, calls int) {
	s, want := rig.SharedSession(t), rig.SeqOutput(200000)
	rig.WantOutput(t, s, "seq 1 200000 | cksum", "3581800518 1288895\n")
	rig.RunConcurrently(t, calls, 2, func() {
		got, err := s.Command(rig.Context(t), "seq", "1", "200000").Output()
		if err != nil || string(got) != want {
			t.Errorf("got %d bytes ending in %q (%v), want all 1288895", len(got), got[max(0, len(got)-20):], err)
		}
	})
}

func TestCallFillsBothPipes(t *testing.T) {
	r, want := rig.Try(t, rig.Script(t, rig.SharedSession(t), "seq 1 200000 >&2; seq 1 200000")), rig.SeqOutput(200000)
	if r.Err != nil || r.Stdout != want || r.Stderr != want || r.StdoutBytes != 1288895 || r.StderrBytes != 1288895 {
		t.Errorf("got %d and %d bytes and %#v, want 1288895 on each stream", len(r.Stdout), len(r.Stderr), r.Result)
	}
}

func TestCallSplitsACharacter(t *testing.T) {
	cmd := rig.Script(t, rig.SharedSession(t), `printf '\342'; read -r _; printf '\202\254'`)
	stdin := rig.StdinPipe(t, cmd)
	stdout := rig.StartReading(t, cmd)
	rig.WantNext(t, stdout, "€"[:1])
	stdin.Close()
	rig.WantNext(t, stdout, "€"[1:])
	if err := cmd.Wait(); err != nil {
		t.Error(err)
	}
}

func TestCallOutputMethod(t *testing.T) {
	stdout, err := rig.Script(t, rig.SharedSession(t), "echo out; seq 1 20000 >&2; exit 3").Output()
	exit, ok := errors.AsType[*host.ExitError](err)
	if !ok || exit.ExitCode != 3 || string(stdout) != "out\n" {
		t.Fatalf("got %q and %v, want out and exit 3", stdout, err)
	}
	if all := rig.SeqOutput(20000); string(exit.Stderr) != all[len(all)-32<<10:] {
		t.Errorf("the error has %d bytes of stderr, want the last 32 KiB", len(exit.Stderr))
	}
}

func TestCallCombinedOutputKeepsItsOrder(t *testing.T) {
	got, err := rig.Script(t, rig.SharedSession(t), "for i in $(seq 1 2 999); do echo $i; echo $((i+1)) >&2; done").CombinedOutput()
	if err != nil || string(got) != rig.SeqOutput(1000) {
		t.Errorf("got %q (%v), want 1 to 1000 in order", got, err)
	}
}

func TestCallStreamsAreSetOnce(t *testing.T) {
	cmd := rig.SharedSession(t).Command(rig.Context(t), "true")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(""), io.Discard, io.Discard
	_, output := cmd.Output()
	_, combined := cmd.CombinedOutput()
	_, stdin := cmd.StdinPipe()
	_, stdout := cmd.StdoutPipe()
	_, stderr := cmd.StderrPipe()
	for i, err := range []error{output, combined, stdin, stdout, stderr} {
		if err == nil || !strings.Contains(err.Error(), "set already") {
			t.Errorf("method %d gave %v, want a refusal", i, err)
		}
	}
}

func TestCallWithAStalledReader(t *testing.T) {
	s := rig.SharedSession(t)
	t.Run("holds up only itself", func(t *testing.T) {
		yes := s.Command(rig.Context(t), "yes")
		stdout := rig.StartReading(t, yes)
		if _, err := stdout.Peek(1); err != nil {
			t.Fatal(err)
		}
		for range rig.UnlessShort(20, 3) {
			rig.WantOutput(t, s, "echo ok", "ok\n")
		}
		rig.Must(t, yes.Kill())
		all, _ := io.ReadAll(stdout)
		rig.WantEnding(t, yes, yes.Wait(), rig.Killed)
		// All that the command wrote was waiting in buffers, so its size shows that they are bounded.
		if len(all) > 8<<20 || int64(len(all)) != yes.Result.StdoutBytes || len(bytes.Trim(all, "y\n")) > 0 {
			t.Errorf("read %d bytes of %d, want all, and under 8 MiB", len(all), yes.Result.StdoutBytes)
		}
	})
	t.Run("can be canceled", func(t *testing.T) {
		ctx, cancel := context.WithCancel(rig.Context(t))
		defer cancel()
		cmd := rig.LockHolder(ctx, t, s, "yes")
		rig.WantNext(t, rig.StartReading(t, cmd), "held\n")
		wantLock(t, s, cmd, "held")
		cancel()
		if err := cmd.Wait(); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, want context.Canceled", err)
		}
		rig.AwaitUnlock(t, s, cmd)
	})
}

func TestCallDiesWithItsWriter(t *testing.T) {
	s, errFull := rig.SharedSession(t), errors.New("the writer is full")
	for name, c := range map[string]struct{ returns, want error }{
		"that fails":        {errFull, errFull},
		"that writes short": {nil, io.ErrShortWrite},
	} {
		t.Run(name, func(t *testing.T) {
			cmd := rig.LockHolder(rig.Context(t), t, s, "sleep 600")
			cmd.Stdout = rig.WriterFunc(func([]byte) (int, error) { return 0, c.returns })
			if err := cmd.Run(); !errors.Is(err, c.want) {
				t.Errorf("got %v, want %v", err, c.want)
			}
			rig.AwaitUnlock(t, s, cmd)
		})
	}
}

func TestCallCancelDoesNotWaitForABlockedWriter(t *testing.T) {
	ctx, cancel := context.WithCancel(rig.Context(t))
	defer cancel()
	s := rig.SharedSession(t)
	cmd := rig.LockHolder(ctx, t, s, "sleep 600")
	cmd.Stdout = rig.WriterFunc(func(p []byte) (int, error) {
		cancel()
		<-t.Context().Done()
		return len(p), nil
	})
	if err := cmd.Run(); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want context.Canceled", err)
	}
	rig.AwaitUnlock(t, s, cmd)
}
