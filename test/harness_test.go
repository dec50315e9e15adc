//go:build linux

package test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"
	"testing"

	"github.com/waxvm/waxvm/host"
)

// echoHarness prints its mode and each message, and does what a few messages ask.
const echoHarness = `while IFS= read -r line; do
	id=${line#*'"id":"'} && id=${id%%'"'*}
	printf '%s\n' "$1 $2 $line"
	case $line in
	*crash*) printf '{"cut' && exit 3 ;;
	*block*) sleep 600 ;;
	*flood*) head -c 3000000 /dev/zero && echo ;;
	*huge*) head -c 9000000 /dev/zero && echo ;;
	*complain*) echo complaint >&2 ;;
	*trap*) trap 'echo caught' INT && sh -c 'echo ready; exec sleep 600' ;;
	esac
	echo '{"type":"done","id":"another"}'
	echo "{\"type\":\"done\",\"id\":\"$id\"}"
	case $line in *last*) exec sleep 1 ;; esac
done`

// sendAll returns the transcript of a turn, and its error.
func sendAll(t *testing.T, s *host.Session, id, text string) (_ string, err error) {
	var events []host.Event
	for event, failure := range s.Send(testContext(t), id, text) {
		events, err = append(events, event), failure
	}
	return transcript(events), err
}

func TestHarnessTurns(t *testing.T) {
	t.Parallel()
	ctx, s := testContext(t), newSession(t, theDaemon, host.Spec{Harness: []string{"sh", "-c", echoHarness, "harness"}})
	heard := func(mode, id, text string) string {
		return fmt.Sprintf(`--session-mode %s {"id":"%s","text":"%s"}`+"\n", mode, id, text)
	}
	const done = `{"type":"done","id":"another"}` + "\n{exit status 0}"
	expectTurn := func(id, text, want string) {
		t.Helper()
		if got, err := sendAll(t, s, id, text); got != want || err != nil {
			t.Errorf("turn %s gave %.300q and %v, want %.300q", id, got, err, want)
		}
	}

	if err := errors.Join(s.Wake(ctx), s.Sleep(ctx)); err != nil { // a boot with no message is still new
		t.Fatal(err)
	}
	for range 2 {
		expectTurn("a", "one\n€", heard("new", "a", `one\n€`)+done)
	}
	if _, err := sendAll(t, s, "a", "other"); !errors.Is(err, host.ErrIDConflict) {
		t.Errorf("an ID with another message gave %v", err)
	}
	expectTurn("b", "flood", heard("new", "b", "flood")+strings.Repeat("\x00", 3000000)+"\n"+done)

	got, err := sendAll(t, s, "c", "crash")
	if exit, ok := errors.AsType[*host.ExitError](err); !ok || exit.ExitCode != 3 || got != heard("new", "c", "crash")+`{"cut{exit status 3}` {
		t.Errorf("a crash gave %q and %v", got, err)
	}

	// The next turn waits behind one whose sender has gone, until that is killed.
	for _, err := range s.Send(ctx, "d", "block") {
		if err != nil {
			t.Fatal(err)
		}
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
	if got, want := transcript(followAll(t, s, "d", 0)), heard("resume", "d", "block")+"{signal: killed}"; got != want {
		t.Errorf("the killed turn is %q, want %q", got, want)
	}

	// A harness that exits after its turn doesn't take the next message with it.
	expectTurn("g", "last", heard("resume", "g", "last")+done)
	expectTurn("h", "kept", heard("resume", "h", "kept")+done)

	if err := s.Sleep(ctx); err != nil {
		t.Fatal(err)
	}
	expectTurn("f", "again", heard("resume", "f", "again")+done)
	if got, want := transcript(followAll(t, s, "a", 15)), (heard("new", "a", `one\n€`) + done)[15:]; got != want {
		t.Errorf("after sleep, the first turn from offset 15 is %q, want %q", got, want)
	}

	if err := errors.Join(s.Update(ctx, func(spec *host.Spec) { spec.Harness = []string{"/nope"} }), s.Sleep(ctx)); err != nil {
		t.Fatal(err)
	}
	for range 10 { // several meet the same failed start
		if _, err := sendAll(t, s, "", strings.Repeat("x", 1<<20)); !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "/nope") {
			t.Fatalf("a missing harness gave %v", err)
		}
	}
}

// startTurn sends a message, and detaches once the harness has printed sign.
func startTurn(t *testing.T, s *host.Session, id, text, sign string) {
	t.Helper()
	var printed string
	for event, err := range s.Send(testContext(t), id, text) {
		must(t, err)
		if printed += string(event.Data); strings.Contains(printed, sign) {
			return
		}
	}
	t.Fatalf("the turn ended after %q", printed)
}

func TestHarnessLosesNothing(t *testing.T) {
	t.Parallel()
	ctx, s := testContext(t), newSession(t, theDaemon, host.Spec{Harness: []string{"sh", "-c", echoHarness, "harness"}})

	t.Run("stderr before the done line", func(t *testing.T) {
		for range 20 {
			if got, err := sendAll(t, s, "", "complain"); !strings.Contains(got, "[complaint\n]") || err != nil {
				t.Fatalf("got %q and %v", got, err)
			}
		}
	})
	t.Run("a replay with a hole", func(t *testing.T) {
		for _, want := range []error{nil, host.ErrOutputLost} {
			if got, err := sendAll(t, s, "huge", "huge"); !errors.Is(err, want) || !strings.HasSuffix(got, "{exit status 0}") {
				t.Errorf("got %v, want %v and the result", err, want)
			}
		}
	})
	t.Run("input and a signal", func(t *testing.T) {
		startTurn(t, s, "signaled", "trap", "ready")
		writer := s.Attach(testContext(t), "signaled")
		writer.Stdin = strings.NewReader("more\n")
		wantKind(t, writer.Run(), fs.ErrInvalid, "a turn takes no input")
		must(t, s.Signal(ctx, "signaled", syscall.SIGINT))
		if got := transcript(followAll(t, s, "signaled", 0)); !strings.Contains(got, "caught") || !strings.HasSuffix(got, "{exit status 0}") {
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
		pollUntil(t, "the message is queued", func() bool { return errors.Is(s.Signal(ctx, "queued", syscall.SIGINT), fs.ErrInvalid) })
		detach()
		<-detached
		must(t, s.Sleep(ctx))
		if got := transcript(followAll(t, s, "queued", 0)); !strings.Contains(got, "{interrupted") {
			t.Errorf("after sleep, the queued turn is %q", got)
		}
	})
}

func TestHarnessRefusals(t *testing.T) {
	eachShared(t, func(t *testing.T, s *host.Session) {
		for text, want := range map[string]string{"hello": "no harness", "\xff": "UTF-8", strings.Repeat("x", 1<<20+1): "limit"} {
			if _, err := sendAll(t, s, "", text); !errors.Is(err, fs.ErrInvalid) || !strings.Contains(err.Error(), want) {
				t.Errorf("%.10q gave %v, want a refusal that says %q", text, err, want)
			}
		}
	})
}

// With no rules, a guest has a network that leads nowhere, and says what would have been needed.
func TestEgressIsDeniedByDefault(t *testing.T) {
	eachShared(t, func(t *testing.T, s *host.Session) {
		name := slug(t) + ".example"
		r := try(t, script(t, s, "curl -s https://"+name+"; echo $?; curl -s http://203.0.113.9; echo $?; hostname -I"))
		if r.stdout != "6\n7\n192.0.2.2 \n" || len(r.EgressDenied) != 1 || r.EgressDenied[0] != name {
			t.Errorf("got %q, and the refusals %q", r.stdout, r.EgressDenied)
		}
		if r := try(t, script(t, s, "true")); len(r.EgressDenied) > 0 {
			t.Errorf("the next call was refused %q", r.EgressDenied)
		}
	})
}
