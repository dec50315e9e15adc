//go:build linux

package test

import (
	"errors"
	"io/fs"
	"strings"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
)

// inShell returns a script's call in a shell of the test's own.
func inShell(t *testing.T, s *host.Session, text string) *host.Cmd {
	cmd := s.Command(testContext(t), text)
	cmd.Shell = slug(t)
	return cmd
}

// slug is the test's name, as a shell or service can have it.
func slug(t *testing.T) string { return strings.ToLower(strings.ReplaceAll(t.Name(), "/", "-")) }

// shellSteps are scripts for one shell, in order, and what each prints.
var shellSteps = []struct{ script, stdout string }{
	{`cd /usr/lib; export A="$(printf 'a "b"\n\377$c')"; B=local; unset HOME`, ""},
	{`printf '%s|' "$PWD" "$A" "${B-unset}" "${HOME-unset}" $#`, "/usr/lib|a \"b\"\n\xff$c|unset|unset|0|"},
	{`set -eu; export A=exit; cd /etc; exit 3`, ""},
	{`echo $A $PWD; trap 'echo mine' EXIT; export A=trap PATH=/nope`, "exit /etc\nmine\n"},
	{`echo $A $PATH; export A=killed; kill -9 $$`, "trap /nope\n"},
	{"echo $A; cd - # a comment, and no newline", "trap\n/usr/lib\n"},
}

func TestShellCarriesState(t *testing.T) {
	eachShared(t, func(t *testing.T, s *host.Session) {
		for _, step := range shellSteps {
			if r := try(t, inShell(t, s, step.script)); r.stdout != step.stdout || r.stderr != "" {
				t.Errorf("%q printed %q and %q, want %q", step.script, r.stdout, r.stderr, step.stdout)
			}
		}
		expect(t, s, `echo "$PWD ${A-unset}"`, "/ unset\n")
	})
}

func TestShellIsStillACall(t *testing.T) {
	eachShared(t, func(t *testing.T, s *host.Session) {
		if r := try(t, inShell(t, s, "true\nnope")); r.ExitCode != 127 || !strings.Contains(r.stderr, "line 2: nope") {
			t.Errorf("got %v and %q", r.Result, r.stderr)
		}
		slow := inShell(t, s, "sleep 600")
		if slow.Timeout = 100 * time.Millisecond; try(t, slow).Outcome != host.TimedOut {
			t.Errorf("got %v", slow.Result)
		}
		agent := inShell(t, s, `cd "$(mktemp -d)"; echo $HOME; rmdir "$PWD"`)
		if agent.User, agent.Env = "agent", []string{"GIVEN=1"}; output(t, agent) != "/home/agent\n" {
			t.Error("the shell's user did not get its own home")
		}
		if r := try(t, inShell(t, s, "echo ran")); r.StartFailure != host.BadDirectory || !strings.Contains(r.Reason, "/tmp/") {
			t.Errorf("in a removed directory, got %v", r.Result)
		}
		if got := output(t, inShell(t, s, "echo $PWD $GIVEN $HOME")); got != "/ 1 /root\n" {
			t.Errorf("after that, got %q", got)
		}
		two := inShell(t, s, "echo")
		if two.Args = append(two.Args, "x"); !errors.Is(two.Run(), fs.ErrInvalid) {
			t.Error("a shell took two arguments")
		}
	})
}

// Without bash a shell is sh, and either kind, like a service, outlasts sleep.
func TestShellsAndServicesOutlastSleep(t *testing.T) {
	t.Parallel()
	ctx, s := testContext(t), newSession(t, theHost, host.Spec{})
	expect(t, s, "rm /bin/bash", "")
	for _, step := range shellSteps {
		if r := try(t, inShell(t, s, step.script)); r.stdout != step.stdout || r.stderr != "" {
			t.Errorf("in sh, %q printed %q and %q, want %q", step.script, r.stdout, r.stderr, step.stdout)
		}
	}
	serve := func(name string, args ...string) error {
		cmd := s.Command(ctx, args[0], args[1:]...)
		cmd.Service = name
		return cmd.Detach()
	}
	const running = "pgrep -ax sleep | cut -d' ' -f2- | sort"
	if err := errors.Join(serve("kept", "sleep", "600"), serve("kept", "sleep", "601"), serve("killed", "sleep", "602")); err != nil {
		t.Fatal(err)
	}
	pid := output(t, script(t, s, "pgrep -xf 'sleep 601'"))
	if err := serve("kept", "sleep", "601"); err != nil {
		t.Fatal(err)
	}
	expect(t, s, "pgrep -xf 'sleep 601'", pid)
	expect(t, s, running, "sleep 601\nsleep 602\n")
	if err := serve("broken", "/nope"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a service that can't start gave %v", err)
	}
	expect(t, s, "ln -s /bin/true /nope", "")
	if err := errors.Join(s.Kill(ctx, "killed"), s.Sleep(ctx)); err != nil {
		t.Fatal(err)
	}

	expect(t, s, running, "sleep 601\n")
	if got := output(t, inShell(t, s, "echo $A $PWD")); got != "trap /usr/lib\n" {
		t.Errorf("after sleep, the shell printed %q", got)
	}
	var runs []string
	for call, err := range s.Calls(ctx) {
		if err != nil {
			t.Fatal(err)
		}
		runs = append(runs, call.ID)
	}
	if got := strings.Join(runs, " "); got != "kept kept killed broken kept" {
		t.Errorf("the services that ran were %q", got)
	}
}

func TestShellStateHasALimitInAll(t *testing.T) {
	s := sharedSession(t)
	var counts string
	for range 5 {
		cmd := s.Command(testContext(t), `echo -n $((++COUNT)); unset ${!LONG@}; export COUNT LONG$COUNT$(printf %0100000d 0)=`)
		cmd.Shell = "unsetting"
		counts += output(t, cmd)
	}
	if counts != "12333" {
		t.Errorf("the counts are %s, want them to stop once the unset names fill the state", counts)
	}
}

func TestKillReachesAServiceInALaterBoot(t *testing.T) {
	t.Parallel()
	ctx, s := testContext(t), newSession(t, theHost, host.Spec{})
	web := s.Command(ctx, "sleep", "600")
	web.Service = "web"
	must(t, web.Detach())
	must(t, s.Sleep(ctx))
	expect(t, s, "pgrep -cx sleep", "1\n")
	must(t, web.Kill())
	const gone = "! pgrep -x sleep"
	expect(t, s, gone, "")
	must(t, s.Sleep(ctx))
	expect(t, s, gone, "")
}
