//go:build linux

package calls

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestHarnessTurns(t *testing.T) {
	t.Parallel()
	ctx, s := rig.Context(t), rig.NewSession(t, rig.SharedDaemon(t), host.Spec{Harness: []string{"sh", "-c", rig.EchoHarness, "harness"}})
	heard := func(mode, id, text string) string {
		return fmt.Sprintf(`--session-mode %s {"id":"%s","text":"%s"}`+"\n", mode, id, text)
	}
	const done = `{"type":"done","id":"another"}` + "\n{exit status 0}"
	expectTurn := func(id, text, want string) {
		t.Helper()
		if got, err := rig.SendTurn(t, s, id, text); got != want || err != nil {
			t.Errorf("turn %s gave %.300q and %v, want %.300q", id, got, err, want)
		}
	}

	if err := errors.Join(s.Wake(ctx), s.Sleep(ctx)); err != nil { // after a boot with no message, the mode is still "new"
		t.Fatal(err)
	}
	for range 2 {
		expectTurn("a", "one\n€", heard("new", "a", `one\n€`)+done)
	}
	if _, err := rig.SendTurn(t, s, "a", "other"); !errors.Is(err, host.ErrIDConflict) {
		t.Errorf("an ID with another message gave %v", err)
	}
	expectTurn("b", "flood", heard("new", "b", "flood")+strings.Repeat("\x00", 3000000)+"\n"+done)

	got, err := rig.SendTurn(t, s, "c", "crash")
	if exit, ok := errors.AsType[*host.ExitError](err); !ok || exit.ExitCode != 3 || got != heard("new", "c", "crash")+`{"cut{exit status 3}` {
		t.Errorf("a crash gave %q and %v", got, err)
	}

	// Turn d outlives its sender, and turn e waits until d is killed.
	for _, err := range s.Send(ctx, "d", "block") {
		rig.Must(t, err)
		break
	}
	queued := make(chan struct{})
	go func() {
		defer close(queued)
		expectTurn("e", "next", heard("resume", "e", "next")+done)
	}()
	if err := s.Kill(ctx, "d"); err != nil {
		t.Error(err)
	}
	<-queued
	if got, want := rig.Transcript(rig.FollowAll(t, s, "d", 0)), heard("resume", "d", "block")+"{signal: killed}"; got != want {
		t.Errorf("the killed turn is %q, want %q", got, want)
	}

	// A harness that exits after its turn doesn't take the next message with it.
	expectTurn("g", "last", heard("resume", "g", "last")+done)
	expectTurn("h", "kept", heard("resume", "h", "kept")+done)

	rig.Must(t, s.Sleep(ctx))
	expectTurn("f", "again", heard("resume", "f", "again")+done)
	if got, want := rig.Transcript(rig.FollowAll(t, s, "a", 15)), (heard("new", "a", `one\n€`) + done)[15:]; got != want {
		t.Errorf("after sleep, the first turn from offset 15 is %q, want %q", got, want)
	}

	rig.Must(t, errors.Join(s.Update(ctx, func(spec *host.Spec) { spec.Harness = []string{"/nope"} }), s.Sleep(ctx)))
	for range 10 { // several of these messages meet the same failed start
		if _, err := rig.SendTurn(t, s, "", strings.Repeat("x", 1<<20)); !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "/nope") {
			t.Fatalf("a missing harness gave %v", err)
		}
	}
}

// startTurn sends a message, and detaches once the harness has printed marker.
func startTurn(t *testing.T, s *host.Session, id, text, marker string) {
	t.Helper()
	var printed string
	for event, err := range s.Send(rig.Context(t), id, text) {
		rig.Must(t, err)
		printed += string(event.Data)
		if strings.Contains(printed, marker) {
			return
		}
	}
	t.Fatalf("the turn ended after %q", printed)
}

func TestHarnessLosesNothing(t *testing.T) {
	t.Parallel()
	ctx, s := rig.Context(t), rig.NewSession(t, rig.SharedDaemon(t), host.Spec{Harness: []string{"sh", "-c", rig.EchoHarness, "harness"}})

	t.Run("stderr before the done line", func(t *testing.T) {
		for range 20 {
			if got, err := rig.SendTurn(t, s, "", "warn"); !strings.Contains(got, "[warning\n]") || err != nil {
				t.Fatalf("got %q and %v", got, err)
			}
		}
	})
	t.Run("a replay with a hole", func(t *testing.T) {
		for _, want := range []error{nil, host.ErrOutputLost} {
			if got, err := rig.SendTurn(t, s, "huge", "huge"); !errors.Is(err, want) || !strings.HasSuffix(got, "{exit status 0}") {
				t.Errorf("got %v, want %v and the result", err, want)
			}
		}
	})
	t.Run("a signal", func(t *testing.T) {
		startTurn(t, s, "signaled", "trap", "ready")
		rig.Must(t, s.Signal(ctx, "signaled", syscall.SIGINT))
		if got := rig.Transcript(rig.FollowAll(t, s, "signaled", 0)); !strings.Contains(got, "caught") || !strings.HasSuffix(got, "{exit status 0}") {
			t.Errorf("the turn is %q", got)
		}
	})
	t.Run("a queued message", func(t *testing.T) {
		startTurn(t, s, "running", "block", "block")
		sending, detach := context.WithCancel(ctx)
		defer detach()
		detached := make(chan struct{})
		go func() {
			defer close(detached)
			for event, err := range s.Send(sending, "queued", "next") {
				if !errors.Is(err, context.Canceled) {
					t.Errorf("the queued turn gave %v and %v", event, err)
				}
			}
		}()
		rig.PollUntil(t, "the message is queued", func() bool { return errors.Is(s.Signal(ctx, "queued", syscall.SIGINT), fs.ErrInvalid) })
		detach()
		<-detached
		rig.Must(t, s.Sleep(ctx))
		if got := rig.Transcript(rig.FollowAll(t, s, "queued", 0)); !strings.Contains(got, "{interrupted") {
			t.Errorf("after sleep, the queued turn is %q", got)
		}
	})
}

func TestHarnessRefusals(t *testing.T) {
	s := rig.SharedSession(t)
	for text, want := range map[string]string{"hello": "no harness", "\xff": "UTF-8", strings.Repeat("x", 1<<20+1): "limit"} {
		if _, err := rig.SendTurn(t, s, "", text); !errors.Is(err, fs.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.10q gave %v, want a refusal that says %q", text, err, want)
		}
	}
}
