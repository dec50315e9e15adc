//go:build linux

package lifecycle

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func wantColdReason(t *testing.T, s *host.Session, words string) {
	t.Helper()
	logs, err := s.Logs(rig.Context(t))
	rig.Must(t, err)
	if why := rig.VM(t, s).ColdReason; !strings.Contains(why, words) || !strings.Contains(string(logs.Console), why) {
		t.Errorf("the reason for the cold boot is %q; want one with %q, in the log too", why, words)
	}
}

// A flood is a running call of yes, whose output the test reads on demand.
type flood struct {
	t      *testing.T
	output io.Reader
}

func startFlood(t *testing.T, s *host.Session) flood {
	cmd := s.Command(t.Context(), "yes")
	output, _ := cmd.StdoutPipe()
	rig.Must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	return flood{t, output}
}

// wantMore reads more output than can have been buffered, which shows that the call still runs.
func (f flood) wantMore() {
	f.t.Helper()
	got := make([]byte, 3<<20)
	if _, err := io.ReadFull(f.output, got); err != nil || !bytes.Equal(got, bytes.Repeat([]byte("y\n"), len(got)/2)) {
		f.t.Fatalf("the stream has a gap, or has ended: %v", err)
	}
}

func TestPauseKeepsProcesses(t *testing.T) { pauseRepeatedly(t, 2) }

func pauseRepeatedly(t *testing.T, rounds int) {
	t.Parallel()
	config, spec := host.Config{Dir: rig.StateDir(t), Egress: fixture.Gateway()}, rig.NewUpstream(t).Spec
	spec.Memory = rig.SmallMemory
	h := rig.OpenHost(t, config)
	s := rig.Create(t, h, "counter", spec)
	rig.StartCounter(t, s)
	stream := startFlood(t, s)
	for round := 1; round <= rounds; round++ {
		rig.Pause(t, s)
		if round == rounds/2 {
			rig.CloseHost(t, h)
			h = rig.OpenHost(t, config)
			s = rig.Session(t, h, "counter")
			rig.WantState(t, s, host.Paused)
			stream = startFlood(t, s)
		}
		rig.WantCount(t, s, round)
		rig.WantOutput(t, s, "echo ok; "+rig.FetchHello, "ok\nhello\n")
		stream.wantMore()
	}

	copies := rig.Fork(t, h, s, rig.WithMemory, min(rounds, 8))
	rig.Must(t, h.Remove(rig.Context(t), "counter"))
	for i, c := range copies {
		for n := range i + 1 {
			rig.WantCount(t, c, rounds+1+n)
		}
		rig.Must(t, h.Remove(rig.Context(t), c.Name()))
	}
}

func TestPauseLeavesReadersAttached(t *testing.T) {
	t.Parallel()
	h := rig.SharedDaemon(t)
	s := rig.NewSession(t, h, host.Spec{Memory: rig.SmallMemory})
	cat := s.Command(rig.Context(t), "cat")
	input, _ := cat.StdinPipe()
	echoed, _ := cat.StdoutPipe()
	rig.Must(t, cat.Start())
	shell := s.Command(rig.Context(t), "sh")
	shell.ID, shell.Terminal = "shell", &host.TerminalSize{Rows: 24, Columns: 80}
	keys, _ := shell.StdinPipe()
	screen, _ := shell.StdoutPipe()
	rig.Must(t, shell.Start())
	fmt.Fprintln(keys, "kept=$((6*7)); echo set$kept")
	rig.ReadUntil(t, screen, "set42")
	followed := make(chan string, 3)
	go func() {
		var all []byte
		for event, err := range s.Follow(t.Context(), "shell", 0) {
			all = append(all, event.Data...)
			if err != nil || bytes.Contains(all, []byte("set42")) {
				followed <- string(all)
				all = nil
			}
		}
		followed <- string(all)
	}()
	<-followed

	for round := range 2 {
		rig.Pause(t, s)
		if round%2 == 0 { // in the other rounds, the input alone must resume the session
			rig.Must(t, s.Wake(rig.Context(t)))
		}
		sent := strings.Repeat(fmt.Sprint(round), 8192) + "x\n"
		fmt.Fprint(input, sent)
		if got := rig.ReadUntil(t, echoed, "x\n"); got != sent {
			t.Fatalf("round %d gave %d bytes, want %d", round, len(got), len(sent))
		}
	}
	rig.Pause(t, s)
	rig.Must(t, input.Close())
	rig.Must(t, cat.Wait())
	fmt.Fprintln(keys, "echo still$kept; exit")
	rig.ReadUntil(t, screen, "still42")
	rig.Must(t, shell.Wait())
	if got := <-followed; !strings.Contains(got, "still42") {
		t.Errorf("the follower got %q", got)
	}
}

// A process in a fork spins until the host name changes. By then the clock must already be right.
func TestPauseSetsTheClockFirst(t *testing.T) {
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Memory: rig.SmallMemory})
	ctx, detach := context.WithCancel(t.Context())
	watcher := s.Command(ctx, "python3", "-Suc", `
import os, time
name = os.uname().nodename
print("ready")
while os.uname().nodename == name: pass
print(int(time.time()))`)
	watcher.ID = "watcher"
	rig.WantNext(t, rig.StartReading(t, watcher), "ready\n")
	detach()
	rig.WantKind(t, watcher.Wait(), context.Canceled)
	rig.Pause(t, s)
	c := rig.Fork(t, rig.SharedHost(t), s, rig.WithMemory, 1)[0]

	// The guest's clock must fall behind by more than a slow resume takes. Other tests run meanwhile.
	farBehind := time.Now().Add(30 * time.Second)
	t.Parallel()
	time.Sleep(time.Until(farBehind))

	began := time.Now()
	rig.WantClock(t, rig.Output(t, rig.Script(t, c, "date +%s")), began)
	_, seen, _ := strings.Cut(rig.Output(t, c.Attach(rig.Context(t), "watcher")), "\n")
	rig.WantClock(t, seen, began)
	rig.WantState(t, s, host.Paused)

	rig.Pause(t, c)
	rig.Must(t, c.Sleep(rig.Context(t)))
	rig.WantState(t, c, host.Asleep)

	rig.Must(t, s.Sleep(rig.Context(t)))
	watcher = s.Attach(rig.Context(t), "watcher")
	if err := watcher.Run(); watcher.Result == nil || watcher.Result.Outcome != host.Interrupted {
		t.Errorf("sleep left the paused call with %+v and %v", watcher.Result, err)
	}
	began = time.Now()
	rig.WantClock(t, rig.Output(t, rig.Script(t, s, "date +%s")), began)
}

func TestDeadlinePausesABusySessionAndThenRemovesIt(t *testing.T) {
	t.Parallel()
	s := rig.Create(t, rig.SharedDaemon(t), "deadline", host.Spec{Memory: rig.SmallMemory, OnIdle: host.Paused})
	rig.StartCounter(t, s)
	busy := rig.ScriptAs(t, s, "busy", "sleep 1000")
	rig.Must(t, busy.Detach())
	rig.Update(t, s, func(spec *host.Spec) { spec.Deadline = time.Now() })
	rig.PollUntil(t, "the session pauses", func() bool { return rig.Info(t, s).State == host.Paused })
	rig.WantKind(t, s.Wake(rig.Context(t)), host.ErrExhausted, "deadline")
	rig.Update(t, s, func(spec *host.Spec) { spec.Deadline = time.Time{} })
	rig.WantCount(t, s, 1)

	rig.Update(t, s, func(spec *host.Spec) { spec.Deadline, spec.RemoveAtDeadline = time.Now().Add(2*time.Second), true })
	if err := s.Attach(rig.Context(t), "busy").Run(); err == nil {
		t.Error("the call succeeded, though its session was removed")
	}
	rig.PollUntil(t, "the session is gone", func() bool { return errors.Is(rig.ErrOf(s.Info(rig.Context(t))), fs.ErrNotExist) })
}

func TestPauseWhenIdle(t *testing.T) {
	t.Parallel()
	s := rig.NewSession(t, rig.SharedDaemon(t), host.Spec{Memory: rig.SmallMemory, OnIdle: host.Paused, IdleTimeout: -1})
	rig.Must(t, s.Pause(rig.Context(t)))
	rig.WantState(t, s, host.Asleep)
	rig.StartCounter(t, s)
	rig.Output(t, rig.Script(t, s, "seq 1 1000 >/root/f"))
	for count := 1; count <= 2; count++ {
		rig.SetIdleTimeout(t, s, 200*time.Millisecond)
		rig.PollUntil(t, "the session pauses", func() bool { return rig.Info(t, s).State == host.Paused })
		rig.SetIdleTimeout(t, s, -1)
		rig.WantCount(t, s, count)
	}
	rig.WantOutput(t, s, "cksum </root/f", seqChecksum)
}
