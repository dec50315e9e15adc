//go:build linux

package calls

import (
	"fmt"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestTerminal(t *testing.T) {
	s := rig.SharedSession(t)
	cmd := s.Command(rig.Context(t), "bash", "--norc", "--noediting", "-i")
	cmd.Terminal, cmd.User, cmd.Env = &host.TerminalSize{Rows: 24, Columns: 80}, "agent", []string{"PS1=> "}
	keys, _ := cmd.StdinPipe()
	screen, _ := cmd.StdoutPipe()
	rig.Must(t, cmd.Start())
	press := func(typed, want string) {
		t.Helper()
		fmt.Fprint(keys, typed)
		rig.ReadUntil(t, screen, want)
	}
	press("", "> ")
	press("stty size; stat -c %U $(tty); echo $TERM >/dev/stderr\n", "24 80\r\nagent\r\nxterm-256color\r\n> ")
	rig.Must(t, cmd.Resize(host.TerminalSize{Rows: 50, Columns: 132}))
	press("stty size\n", "50 132\r\n> ")
	press("sh -c 'echo job$((6*7)); exec cat'\n", "job42\r\n")
	press("\x1a", "Stopped")
	press("", "> ")
	press("fg\n", "cat'\r\n")
	press("twice\n", "twice\r\ntwice\r\n")
	press("\x03", "> ")
	press("exit\n", "exit\r\n")
	if err := cmd.Wait(); cmd.Result == nil || cmd.Result.ExitCode != 130 {
		t.Errorf("the shell gave %v, want the status of a job ended by Ctrl-C", err)
	}
}

func TestTerminalDeliversAll(t *testing.T) {
	s := rig.SharedSession(t)
	cmd := rig.Script(t, s, "cat >/dev/null; seq 1 20000; exec >&- 2>&- <&-; sleep 0.1")
	cmd.Terminal, cmd.Stdin = &host.TerminalSize{Rows: 24, Columns: 80}, strings.NewReader("no newline")
	want := "no newline" + strings.ReplaceAll(rig.SeqOutput(20000), "\n", "\r\n")
	if got := rig.Output(t, cmd); got != want {
		t.Errorf("got %d bytes, ending in %q; want %d", len(got), got[max(0, len(got)-20):], len(want))
	}
}
