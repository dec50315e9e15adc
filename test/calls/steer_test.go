//go:build linux

package calls

import (
	"errors"
	"io"
	"io/fs"
	"strings"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// steerableHarness acts on a word in each message. Its dev server is in its own process group, as with a plain &.
const steerableHarness = `echo "started $2" >&2
trap 'echo goodbye; exit' TERM
while IFS= read -r line; do
	id=${line#*'"id":"'} && id=${id%%'"'*} && error=
	case $line in
	*serve*) sleep 601 & ;;
	*listen*) echo ready; while IFS= read -r input; do printf '%s\n' "$input"; case $input in *over*) break; esac; done ;;
	*polite*) sleep 602 & trap 'kill $!; echo stopped' INT; echo ready; wait $!; wait $! 2>/dev/null; trap - INT ;;
	*deaf*) trap '' INT; setsid sleep 603 & echo ready; sleep 604 ;;
	*naive*) sleep 605 & echo ready; wait $! ;;
	*die*) exit 9 ;;
	*fail*) error='no luck' ;;
	esac
	printf '{"type":"done","id":"%s","error":"%s"}\nafter %s\n' "$id" "$error" "$id"
	case $line in *retire*) until [ -e /retired ]; do sleep 0.1; done; exit; esac
done`

// awaitActivity waits until the session's activity log has had lines that end with these texts, in this order.
func awaitActivity(t *testing.T, s *host.Session, endings ...string) {
	t.Helper()
	for line, err := range s.FollowActivity(rig.Context(t)) {
		if err != nil {
			t.Fatalf("waiting for a line that ends with %q: %v", endings[0], err)
		}
		if strings.HasSuffix(line, endings[0]) {
			endings = endings[1:]
		}
		if len(endings) == 0 {
			return
		}
	}
}

func TestSteerAndInterrupt(t *testing.T) {
	t.Parallel()
	ctx, s := rig.Context(t), rig.NewSession(t, rig.SharedDaemon(t), host.Spec{Harness: []string{"sh", "-c", steerableHarness, "harness"}})
	wantTurn := func(t *testing.T, id, want string) {
		t.Helper()
		if got := rig.Transcript(rig.FollowAll(t, s, id, 0)); got != want {
			t.Errorf("the turn is %q, want %q", got, want)
		}
	}
	rig.Must(t, s.Wake(ctx))
	awaitActivity(t, s, "harness: started new")
	rig.Must(t, rig.ErrOf(rig.SendTurn(t, s, "first", "serve")))

	t.Run("a turn that fails", func(t *testing.T) {
		if got, _ := rig.SendTurn(t, s, "failed", "fail"); got != "[no luck\n]{exit status 1}" {
			t.Errorf("the turn is %q", got)
		}
	})
	t.Run("input", func(t *testing.T) {
		startTurn(t, s, "steered", "listen", "ready")
		attach := func(input string) *host.Cmd {
			cmd := s.Attach(ctx, "steered")
			cmd.Stdin = strings.NewReader(input)
			return cmd
		}
		rig.WantKind(t, attach("\xff\n").Run(), fs.ErrInvalid, "UTF-8")
		rig.WantKind(t, attach(strings.Repeat("x", 300<<10)).Run(), fs.ErrInvalid, "256 KiB")

		// One client's unfinished line neither blocks another client nor mixes with its lines.
		slow := s.Attach(ctx, "steered")
		input, output := rig.StdinPipe(t, slow), rig.StartReading(t, slow)
		rig.Must(t, rig.ErrOf(io.WriteString(input, "\ufeffone \"€\"\r\n\nand o")))
		rig.ReadUntil(t, output, "one")
		quick := attach("two")
		rig.Must(t, quick.Start())
		rig.ReadUntil(t, output, "two")
		rig.Must(t, rig.ErrOf(io.WriteString(input, "ver\n")))
		rig.Must(t, errors.Join(rig.ErrOf(io.ReadAll(output)), slow.Wait(), quick.Wait()))
		const line = `{"type":"input","id":"steered","text":`
		wantTurn(t, "steered", "ready\n"+line+`"one \"€\""}`+"\n"+line+`"two"}`+"\n"+line+`"and over"}`+"\n{exit status 0}")
		if attach("too late\n").Run() == nil {
			t.Error("a turn that had ended took input")
		}
	})
	for i, c := range []struct {
		harness string
		grace   time.Duration
		want    string
	}{
		{"polite", time.Hour, "ready\nstopped\n{interrupted: the turn was stopped on request}"},
		{"deaf", time.Millisecond, "ready\n{interrupted: the harness did not stop the turn in time, and was restarted}"},
		{"naive", time.Hour, "ready\n{interrupted: the turn was stopped on request}"},
	} {
		t.Run("interrupting a "+c.harness+" harness", func(t *testing.T) {
			rig.Must(t, rig.ErrOf(rig.SendTurn(t, s, "", "serve"))) // so that this very run of the harness has a server
			id := "to-" + c.harness[:1]
			startTurn(t, s, id, c.harness, "ready")
			rig.Must(t, errors.Join(s.Interrupt(ctx, id, c.grace), s.Interrupt(ctx, id, 0)))
			wantTurn(t, id, c.want)
			rig.Must(t, rig.ErrOf(rig.SendTurn(t, s, "", "hello")))
			rig.WantOutput(t, s, "pgrep -ax sleep | cut -d' ' -f2-", strings.Repeat("sleep 601\n", 2+i))
		})
	}
	t.Run("a crash after an interrupt", func(t *testing.T) {
		rig.Must(t, rig.ErrOf(rig.SendTurn(t, s, "", "serve")))
		startTurn(t, s, "before the crash", "polite", "ready")
		rig.Must(t, s.Interrupt(ctx, "before the crash", time.Hour))
		if got, _ := rig.SendTurn(t, s, "", "die"); got != "{exit status 9}" {
			t.Errorf("the turn is %q", got)
		}
		rig.Must(t, rig.ErrOf(rig.SendTurn(t, s, "", "hello")))
		rig.WantOutput(t, s, "pgrep -cx sleep", "4\n") // only those of the earlier runs
	})
	t.Run("input for a message that the harness exits without reading", func(t *testing.T) {
		rig.Must(t, rig.ErrOf(rig.SendTurn(t, s, "", "retire")))
		go func() { _, _ = rig.SendTurn(t, s, "unread", "listen") }()
		awaitActivity(t, s, `turn "unread" started: listen`)
		writer := s.Attach(ctx, "unread")
		writer.Stdin = strings.NewReader("over\n")
		output := rig.StartReading(t, writer)
		rig.WantOutput(t, s, "touch /retired", "")
		rig.ReadUntil(t, output, `"text":"over"`)
		rig.Must(t, errors.Join(rig.ErrOf(io.ReadAll(output)), writer.Wait()))
	})
	t.Run("interrupting a queued turn", func(t *testing.T) {
		startTurn(t, s, "ahead", "polite", "ready")
		ended := make(chan error, 1)
		go func() { ended <- rig.ErrOf(rig.SendTurn(t, s, "behind", "serve")) }()
		awaitActivity(t, s, `turn "behind" started: serve`)
		rig.Must(t, errors.Join(s.Interrupt(ctx, "behind", 0), s.Interrupt(ctx, "ahead", time.Hour)))
		if err := <-ended; !errors.Is(err, host.ErrInterrupted) || !strings.Contains(err.Error(), "withdrawn") {
			t.Errorf("the queued turn gave %v", err)
		}
	})
	t.Run("interrupting what is no turn", func(t *testing.T) {
		call := rig.ScriptWithID(t, s, "true")
		rig.Must(t, call.Run())
		rig.WantKind(t, s.Interrupt(ctx, call.ID, 0), fs.ErrInvalid, "not a turn")
		rig.WantKind(t, s.Interrupt(ctx, "unknown", 0), fs.ErrNotExist)
	})
	t.Run("the log", func(t *testing.T) {
		rig.Sleep(t, s)
		awaitActivity(t, s, `turn "first" started: serve`, "harness: after first", `turn "failed" ended: exit status 1`, "harness: goodbye")
		if info := rig.Info(t, s); info.State != host.Asleep || len(info.Failures) > 0 {
			t.Errorf("the session is %s, with the failures %v", info.State, info.Failures)
		}
	})
}
