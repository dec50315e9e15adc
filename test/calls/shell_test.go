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

// shellSteps are scripts that run in order in one shell, each with its output and the warning in its result.
var shellSteps = []struct{ script, stdout, warning string }{
	{`cd /usr/lib; export A="$(printf 'a "b"\n\377$c')"; B=local; unset HOME`, "", ""},
	{`printf '%s|' "$PWD" "$A" "${B-unset}" "${HOME-unset}" $#`, "/usr/lib|a \"b\"\n\xff$c|unset|unset|0|", ""},
	{`set -eu; export A=exit; cd /etc; exit 3`, "", ""},
	{`cd /srv; export A=early; trap 'echo bye $?' EXIT; (cd /; exit 1); false; exit`, "bye 1\n", ""},
	{`echo $A $PWD; (cd /; exit 0); exec true`, "early /srv\n", "exec"},
	{`echo $PWD; cd /usr/lib; export C=kept BIG=$(printf %0140000d 0)`, "/srv\n", "change to BIG:"},
	{`echo $C ${BIG-none}; set -a; A=exit; cd /etc`, "kept none\n", ""},
	{`echo $A $PWD; trap 'echo mine' EXIT; export A=trap PATH=/nope`, "exit /etc\nmine\n", ""},
	{`echo $A $PATH; export A=killed; kill -9 $$`, "trap /nope\n", "killed"},
	{"echo $A; cd - # a comment, and no newline", "trap\n/usr/lib\n", ""},
}

func runShellSteps(t *testing.T, s *host.Session) {
	t.Helper()
	for _, step := range shellSteps {
		r := rig.Try(t, rig.ShellScript(t, s, step.script))
		if r.Stdout != step.stdout || r.Stderr != "" {
			t.Errorf("%q printed %q and %q, want %q", step.script, r.Stdout, r.Stderr, step.stdout)
		}
		if !strings.Contains(r.ShellWarning, step.warning) || step.warning == "" && r.ShellWarning != "" {
			t.Errorf("%q warned %q, want %q", step.script, r.ShellWarning, step.warning)
		}
	}
}

func TestShellCarriesState(t *testing.T) {
	s := rig.SharedSession(t)
	runShellSteps(t, s)
	rig.WantOutput(t, s, `echo "$PWD ${A-unset}"`, "/ unset\n")
}

func TestShellKeepsNoVariableOfACall(t *testing.T) {
	s := rig.SharedSession(t)
	rig.Output(t, rig.ShellScript(t, s, "export SHADOWED=shell"))
	cmd := rig.ShellScript(t, s, `echo $PW $SHADOWED; ASSIGNED=$ASSIGNED!; (export PW); words='a  b'; export SAME CHANGED=$words`)
	cmd.Env = []string{"PW=secret", "SHADOWED=call", "ASSIGNED=secret", "SAME=1", "CHANGED=1"}
	if got := rig.Output(t, cmd); got != "secret call\n" {
		t.Errorf("the call printed %q", got)
	}
	if got := rig.Output(t, rig.ShellScript(t, s, `echo "${PW-none} ${ASSIGNED-none} $SHADOWED $SAME $CHANGED"`)); got != "none none shell 1 a  b\n" {
		t.Errorf("the next call printed %q", got)
	}
}

func TestShellSavesAFailureUnderItsOwnTrap(t *testing.T) {
	s := rig.SharedSession(t)
	if r := rig.Try(t, rig.ShellScript(t, s, `set -e; trap 'echo bye $?' EXIT; cd /srv; (exit 4); cd /`)); r.Stdout != "bye 4\n" || r.ExitCode != 4 {
		t.Errorf("got %q and %v", r.Stdout, r.Result)
	}
	if got := rig.Output(t, rig.ShellScript(t, s, "pwd")); got != "/srv\n" {
		t.Errorf("the next call is in %q", got)
	}
}

func TestShellCallsChangeOnlyWhatTheyChanged(t *testing.T) {
	s := rig.SharedSession(t)
	rig.Output(t, rig.ShellScript(t, s, "cd /etc; export GONE=1"))
	// Every call starts before any call ends.
	var inputs []io.Closer
	var calls []*host.Cmd
	for _, text := range []string{"cd /srv", "unset GONE", "export A=1", "export B=2", "true"} {
		cmd := rig.ShellScript(t, s, "read -r _; "+text)
		inputs, calls = append(inputs, rig.StdinPipe(t, cmd)), append(calls, cmd)
		rig.Must(t, cmd.Start())
	}
	for i, cmd := range calls {
		inputs[i].Close()
		rig.Must(t, cmd.Wait())
	}
	if got := rig.Output(t, rig.ShellScript(t, s, "echo $PWD ${GONE-gone} $A $B")); got != "/srv gone 1 2\n" {
		t.Errorf("got %q", got)
	}
}

func TestShellIsStillACall(t *testing.T) {
	s := rig.SharedSession(t)
	if r := rig.Try(t, rig.ShellScript(t, s, "true\nnope")); r.ExitCode != 127 || !strings.Contains(r.Stderr, "line 2: nope") {
		t.Errorf("got %v and %q", r.Result, r.Stderr)
	}
	slow := rig.ShellScript(t, s, "sleep 600")
	slow.Timeout = 100 * time.Millisecond
	if rig.Try(t, slow).Outcome != host.TimedOut {
		t.Errorf("got %v", slow.Result)
	}
	agent := rig.ShellScript(t, s, `cd "$(mktemp -d)"; echo $HOME; rmdir "$PWD"`)
	agent.User, agent.Env = "agent", []string{"GIVEN=1"}
	if rig.Output(t, agent) != "/home/agent\n" {
		t.Error("the shell's user did not get its own home")
	}
	if r := rig.Try(t, rig.ShellScript(t, s, "echo ran")); r.StartFailure != host.BadDirectory || !strings.Contains(r.Reason, "/tmp/") {
		t.Errorf("in a removed directory, got %v", r.Result)
	}
	if got := rig.Output(t, rig.ShellScript(t, s, "echo $PWD $GIVEN $HOME")); got != "/ /root\n" {
		t.Errorf("after that, got %q", got)
	}
	two := rig.ShellScript(t, s, "echo")
	two.Args = append(two.Args, "x")
	if !errors.Is(two.Run(), fs.ErrInvalid) {
		t.Error("a shell took two arguments")
	}
}

// Shells and services outlast sleep. This guest has no bash, so the test also covers shells that use sh.
func TestShellsAndServicesOutlastSleep(t *testing.T) {
	t.Parallel()
	ctx, s := rig.Context(t), rig.NewSession(t, rig.SharedHost(t), host.Spec{})
	rig.WantOutput(t, s, "rm /bin/bash", "")
	runShellSteps(t, s)
	own := rig.ShellScript(t, s, "export KEPT=2")
	own.Env = []string{"KEPT=1", "PW=x"}
	rig.Output(t, own)
	serve := func(name string, args ...string) error {
		cmd := s.Command(ctx, args[0], args[1:]...)
		cmd.Service = name
		return cmd.Detach()
	}
	const running = "pgrep -ax sleep | cut -d' ' -f2- | sort"
	rig.Must(t, errors.Join(serve("kept", "sleep", "600"), serve("kept", "sleep", "601"), serve("killed", "sleep", "602")))
	pid := rig.Output(t, rig.Script(t, s, "pgrep -xf 'sleep 601'"))
	rig.Must(t, serve("kept", "sleep", "601"))
	rig.WantOutput(t, s, "pgrep -xf 'sleep 601'", pid)
	rig.WantOutput(t, s, running, "sleep 601\nsleep 602\n")
	if err := serve("broken", "/nope"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a service that can't start gave %v", err)
	}
	rig.WantOutput(t, s, "ln -s /bin/true /nope", "")
	rig.Must(t, errors.Join(s.Kill(ctx, "killed"), s.Sleep(ctx)))

	rig.WantOutput(t, s, running, "sleep 601\n")
	if got := rig.Output(t, rig.ShellScript(t, s, "echo $A $PWD $KEPT $PW")); got != "trap /usr/lib 2\n" {
		t.Errorf("after sleep, the shell printed %q", got)
	}
	var runs []string
	for call, err := range s.Calls(ctx) {
		rig.Must(t, err)
		runs = append(runs, call.ID)
	}
	if got := strings.Join(runs, " "); got != "kept kept killed broken kept" {
		t.Errorf("the services that ran were %q", got)
	}
}

func TestShellStateHasATotalLimit(t *testing.T) {
	s := rig.SharedSession(t)
	r := rig.Try(t, rig.ShellScript(t, s, `long=$(printf %0100000d 0); export A=$long B=$long C=$long D=short`))
	if !strings.Contains(r.ShellWarning, "change to C:") {
		t.Errorf("the warning is %q", r.ShellWarning)
	}
	if got := rig.Output(t, rig.ShellScript(t, s, "echo ${#A} ${#B} ${#C} $D")); got != "100000 100000 0 short\n" {
		t.Errorf("the next call printed %q", got)
	}
}

func TestKillReachesAServiceInALaterBoot(t *testing.T) {
	t.Parallel()
	ctx, s := rig.Context(t), rig.NewSession(t, rig.SharedHost(t), host.Spec{})
	web := s.Command(ctx, "sleep", "600")
	web.Service = "web"
	rig.Must(t, web.Detach())
	rig.Must(t, s.Sleep(ctx))
	rig.WantOutput(t, s, "pgrep -cx sleep", "1\n")
	rig.Must(t, web.Kill())
	const gone = "! pgrep -x sleep"
	rig.WantOutput(t, s, gone, "")
	rig.Must(t, s.Sleep(ctx))
	rig.WantOutput(t, s, gone, "")
}
