//go:build linux

package calls

import (
	"context"
	"errors"
	"fmt"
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
	{`printf '%s|' "$PWD" "$A" "${B-unset}" "${HOME-unset}" $#`, "/usr/lib|a \"b\"\n\xff$c|local|unset|0|", ""},
	{`umask 027; alias hi='echo "it'\''s"'; readonly R="$A"; IFS=:; set -f; export B; unset A`, "", ""},
	{`umask; hi "$R"; R=; env | grep -e ^[BR]= -e wax_; echo /us*; unalias hi; unset R`, "0027\nit's a \"b\"\n\xff$c\nB=local\n/usr\n", ""},
	{`alias hi 2>/dev/null; echo ${R-unset}; SMALL=1 HUGE=$(printf %0140000d 0)`, "unset\n", "change to HUGE:"},
	{`echo $SMALL ${HUGE-none}; ! pgrep -f 'my own words'`, "1 none\n", ""},
	{"read -r line || echo no input; L='" + strings.Repeat("é", 70_000) + "'; printf %s $L | md5sum; unset L", "no input\ne04530e4a8d86a70d0fb2d34ead2b926  -\n", ""},
	{`ulimit -f 0; echo fine`, "fine\n", "as it was"},
	{`export BULK=$(printf %09000000d 0) BESIDE=1`, "", "change to BULK:"},
	{`echo ${BULK-none} $BESIDE; cd /var; PWD=/etc`, "none 1\n", ""},
	{`echo $PWD`, "/var\n", ""},
	{`export BESIDE=2; PLAIN=$(printf %09000000d 0) after=3`, "", "change to PLAIN:"},
	{`echo ${PLAIN-none} $BESIDE $after; set -eu; export SHELLOPTS; f() { :; }`, "none 2 3\n", ""},
	{`false; echo /us* $unset; unset -f f`, "/usr\n", ""},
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
			t.Errorf("%.200q printed %q and %q, want %q", step.script, r.Stdout, r.Stderr, step.stdout)
		}
		if !strings.Contains(r.ShellWarning, step.warning) || step.warning == "" && r.ShellWarning != "" {
			t.Errorf("%.200q warned %q, want %q", step.script, r.ShellWarning, step.warning)
		}
	}
}

func TestShellCarriesState(t *testing.T) {
	s := rig.SharedSession(t)
	runShellSteps(t, s)
	rig.WantOutput(t, s, `echo "$PWD ${A-unset}"`, "/ unset\n")
}

// wantInShell runs a script in the test's shell as a user, and checks its output and that it has no warning.
func wantInShell(t *testing.T, s *host.Session, user, script, want string) {
	t.Helper()
	cmd := rig.ShellScript(t, s, script)
	cmd.User = user
	if r := rig.Try(t, cmd); r.Stdout != want || r.Stderr != "" || r.ShellWarning != "" {
		t.Errorf("%q printed %q and %q, and warned %q; want %q", script, r.Stdout, r.Stderr, r.ShellWarning, want)
	}
}

func TestShellKeepsFunctions(t *testing.T) {
	s := rig.SharedSession(t)
	wantInShell(t, s, "", `
		shopt -s extglob
		quoted() { case $1 in +(a)) cat <<-'end'
			it's }
			other () 
			end
		esac; }
		other() { echo other; }
		list=(a 'b c'); declare -A map=([k]=$'v\n"'); declare -i sum=1
		trap() { :; }; printf() { :; }; cd /srv`, "")
	wantInShell(t, s, "", `shopt -s extglob; quoted aa; sum+=2; echo "${list[1]}" "${map[k]}" $sum $PWD; type -t trap; unset -f other`,
		"it's }\nother () \nb c v\n\" 3 /srv\nbuiltin\n")
	wantInShell(t, s, "", "type -t other quoted; f() { local sum=local list=(x) only=1; new=global; exit; }; g() { local sum; f; }; g", "function\n")
	wantInShell(t, s, "", `echo $sum ${list[1]} ${only-none} $new ${!map[@]}; shared() { echo shared; }; export -f shared`, "3 b c none global k\n")
	wantInShell(t, s, "", "bash -c shared; unset -f shared", "shared\n")
	wantInShell(t, s, "", "bash -c 'type -t shared' || echo gone", "gone\n")
}

// newUser adds a user whose home is like that of any new user, and returns its name.
func newUser(t *testing.T, s *host.Session) string {
	name := fmt.Sprint("user", rig.UniqueNumber())
	rig.WantOutput(t, s, fmt.Sprintf(`echo %[1]s:x:2000:2000::/home/%[1]s:/bin/bash >>/etc/passwd
		cp -r /etc/skel /home/%[1]s; chown -R 2000:2000 /home/%[1]s`, name), "")
	return name
}

func TestShellReadsTheProfile(t *testing.T) {
	s := rig.SharedSession(t)
	user := newUser(t, s)
	// Installers append to these files. What they add to ~/.bashrc comes after its return for scripts.
	wantInShell(t, s, user, `
		mkdir ~/tool; ln -s /bin/echo ~/tool/tool; export MINE=script PATH=/venv:$PATH
		echo 'PATH=~/tool:$PATH; version() { echo $VERSION; }; VERSION=1; alias rm="rm -i" t=tool' >>~/.bashrc
		echo 'export MINE=profile OWN=profile; echo noise; read -r line; cd /etc; set -e; echo >>~/logins' >>~/.profile`, "")
	cmd := rig.ShellScript(t, s, `t $MINE $OWN $PWD "$(cat)"; version; type -t rm; echo ${PATH%%:*}; command -v chroot`)
	cmd.User, cmd.Env, cmd.Stdin = user, []string{"OWN=call"}, strings.NewReader("input")
	if got := rig.Output(t, cmd); got != "script call / input\n1\nfile\n/venv\n/usr/sbin/chroot\n" {
		t.Errorf("after the installer, got %q", got)
	}
	wantInShell(t, s, user, "PATH=/usr/bin; unset -f version; unset OWN", "")
	wantInShell(t, s, user, "echo $PATH $OWN; type -t version; wc -l <~/logins; echo 'exec true' >>~/.profile", "/usr/bin\n1\n")
	broken := rig.ShellScript(t, s, "echo ran")
	broken.User = user
	if r := rig.Try(t, broken); r.Stdout != "ran\n" || !strings.Contains(r.ShellWarning, "without its login profile") {
		t.Errorf("with a profile that ends in exec, got %q and the warning %q", r.Stdout, r.ShellWarning)
	}
}

func TestShellFollowsTokens(t *testing.T) {
	t.Parallel()
	spec := rig.NewUpstream(t).Spec
	spec.Secrets = append(spec.Secrets, host.Secret{Name: "FILED", Hosts: []string{rig.APIHost}, Prefix: "ghp_", NoEnv: true})
	s := rig.NewSession(t, rig.SharedHost(t), spec)
	const read = "cat /run/waxvm/secrets/FILED"
	before := rig.Output(t, rig.ShellScript(t, s,
		`export GH=$TOKEN; url=https://me:$(`+read+`)@host/; eval "both() { echo $TOKEN $url; }"; echo $TOKEN`))
	rig.Sleep(t, s)
	now := strings.Fields(rig.Output(t, rig.Script(t, s, "echo $TOKEN; "+read)))
	if len(now) != 2 || strings.Contains(before, now[0]) {
		t.Fatalf("the token was %q, and after a sleep the tokens are %q", before, now)
	}
	want := fmt.Sprintf("%s https://me:%s@host/\n", now[0], now[1])
	wantInShell(t, s, "", "echo $GH $url; both", want+want)
}

func TestShellKeepsNoVariableOfACall(t *testing.T) {
	s := rig.SharedSession(t)
	rig.Output(t, rig.ShellScript(t, s, "export SHADOWED=shell"))
	cmd := rig.ShellScript(t, s, `echo $PW $SHADOWED; ASSIGNED=$ASSIGNED!; (export PW); export -n HIDDEN; copy="is $HIDDEN"; words='a  b'; export SAME CHANGED=$words`)
	cmd.Env = []string{"PW=secret", "SHADOWED=call", "ASSIGNED=secret", "SAME=1", "CHANGED=1", `HIDDEN=pa$$"word`}
	if got := rig.Output(t, cmd); got != "secret call\n" {
		t.Errorf("the call printed %q", got)
	}
	if got := rig.Output(t, rig.ShellScript(t, s, `echo "${PW-none} ${ASSIGNED-none} $SHADOWED $SAME $CHANGED$HIDDEN$copy"`)); got != "none none shell 1 a  b\n" {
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
	for _, text := range []string{"cd /srv", "unset GONE", "export A=1", "export B=2", "C=3; f() { umask; }", "umask 077", "true"} {
		cmd := rig.ShellScript(t, s, "read -r _; "+text)
		inputs, calls = append(inputs, rig.StdinPipe(t, cmd)), append(calls, cmd)
		rig.Must(t, cmd.Start())
	}
	for i, cmd := range calls {
		inputs[i].Close()
		rig.Must(t, cmd.Wait())
	}
	if got := rig.Output(t, rig.ShellScript(t, s, "echo $PWD ${GONE-gone} $A $B $C; f")); got != "/srv gone 1 2 3\n0077\n" {
		t.Errorf("got %q", got)
	}
}

func TestShellIsSavedBesideALargeReport(t *testing.T) {
	s := rig.SharedSession(t)
	// This call writes its report before it runs its trap.
	large := rig.ShellScript(t, s, `printf -v big %8300000s x; trap 'echo saved; read -r _ || :' EXIT`)
	large.Shell += "-large"
	input := rig.StdinPipe(t, large)
	rig.WantNext(t, rig.StartReading(t, large), "saved\n")
	r := rig.Try(t, rig.ShellScript(t, s, `export B=1; for i in 1 2 3 4; do printf -v v$i %400000s x; done`))
	if !strings.Contains(r.ShellWarning, "change to v1, v2, v3, v4:") {
		t.Errorf("the warning is %q", r.ShellWarning)
	}
	wantInShell(t, s, "", "echo $B", "1\n")
	input.Close()
	rig.Must(t, large.Wait())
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
	rig.WantOutput(t, s, "rm /bin/bash; echo 'export FROM=profile' >>/root/.profile", "")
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
	release := rig.HoldCuts() // after a cut, a service that could not start is tried again
	if err := serve("broken", "/nope"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a service that can't start gave %v", err)
	}
	release()
	rig.WantOutput(t, s, "ln -s /bin/true /nope", "")
	rig.Must(t, errors.Join(s.Kill(ctx, "killed"), s.Sleep(ctx)))

	rig.WantOutput(t, s, running, "sleep 601\n")
	if got := rig.Output(t, rig.ShellScript(t, s, "echo $A $PWD $KEPT $PW $FROM $SMALL")); got != "trap /usr/lib 2 profile 1\n" {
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

func TestKillOnDetachKeepsTheRecord(t *testing.T) {
	s := rig.SharedSession(t)
	ctx, cancel := context.WithCancel(rig.Context(t))
	defer cancel()
	cmd := s.Command(ctx, "sh", "-c", "echo up; read -r line; echo $line; sleep 600")
	cmd.ID, cmd.KillOnDetach = rig.Slug(t), true
	input := rig.StdinPipe(t, cmd)
	output := rig.StartReading(t, cmd)
	rig.WantNext(t, output, "up\n")
	rig.Must(t, s.Attach(ctx, cmd.ID).Detach()) // only the first client's leaving counts
	fmt.Fprintln(input, "still up")
	rig.WantNext(t, output, "still up\n")
	cancel()
	rig.WantKind(t, cmd.Wait(), context.Canceled)
	if r := rig.Try(t, s.Attach(rig.Context(t), cmd.ID)); r.Outcome != host.Signaled || r.Stdout != "up\nstill up\n" {
		t.Errorf("the record has %v and %q", r.Result, r.Stdout)
	}
}

func TestShellLeavesAVirtualEnvironment(t *testing.T) {
	s := rig.SharedSession(t)
	// This is the script that Python's venv fills in.
	wantInShell(t, s, "", `sed 's|__VENV_DIR__|/v|; s|__VENV_BIN_NAME__|bin|' /usr/lib/python3*/venv/scripts/common/activate >/tmp/activate
		. /tmp/activate`, "")
	wantInShell(t, s, "", "echo ${PATH%%:*}; deactivate", "/v/bin\n")
	wantInShell(t, s, "", "echo ${PATH%%:*} $VIRTUAL_ENV; type -t deactivate", "/usr/local/sbin\n")
}
