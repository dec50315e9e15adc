//go:build linux

package calls

import (
	"errors"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestCallThatCannotStart(t *testing.T) {
	s := rig.SharedSession(t)
	dir := rig.GuestTempDir(t, s)
	rig.WantOutput(t, s, "cd "+dir+"; echo 'echo no shell is implied' >bare; echo '#!/nope' >orphan; chmod +x bare orphan", "")
	for _, c := range []struct {
		program, dir, user string
		want               host.StartFailure
		names              string
	}{
		{"/nope", "", "", host.ProgramNotFound, "/nope"},
		{"echo hi", "", "", host.ProgramNotFound, "echo hi"},
		{"", "", "", host.ProgramNotFound, `""`},
		{"/no\xff\x1b[2J", "", "", host.ProgramNotFound, `/no\xff\x1b[2J`},
		{"./orphan", dir, "", host.ProgramNotFound, "interpreter"},
		{"./bare", dir, "", host.ProgramNotExecutable, "./bare"},
		{"/etc/passwd", "", "", host.ProgramNotExecutable, "/etc/passwd"},
		{"/etc", "", "", host.ProgramNotExecutable, "/etc"},
		{"true", "/nope", "", host.BadDirectory, "/nope"},
		{"true", "/etc/passwd", "", host.BadDirectory, "/etc/passwd"},
		{"true", dir, "agent", host.BadDirectory, dir},
		{"true", "", "nobody-here", host.BadUser, "nobody-here"},
		{"true", "", "agent:no-group", host.BadUser, "no-group"},
		{"true", "", "4294967295", host.BadUser, "4294967295"},
	} {
		cmd := s.Command(rig.Context(t), c.program)
		cmd.Dir, cmd.User = c.dir, c.user
		err := cmd.Start()
		start, ok := errors.AsType[*host.StartError](err)
		if !ok || start.Result != cmd.Result || start.Outcome != host.NotStarted || start.ExitCode != -1 {
			t.Errorf("%q: got %v and %#v, want a *StartError with no exit code", c, err, cmd.Result)
		} else if start.StartFailure != c.want || !strings.Contains(err.Error(), c.names) ||
			errors.Is(err, fs.ErrNotExist) != (c.want == host.ProgramNotFound) {
			t.Errorf("%q: got %s: %v", c, start.StartFailure, err)
		}
	}
}

func TestCallPassesBytes(t *testing.T) {
	s := rig.SharedSession(t)
	var every []byte
	for b := range 255 {
		every = append(every, byte(b+1))
	}
	for _, text := range []string{"", "a \"b\"\n$c=d", string(every), "e\u0301 \ufeff\r\n", strings.Repeat("x", 8192), strings.Repeat("y", 128<<10-3)} {
		cmd := s.Command(rig.Context(t), "sh", "-c", `printf %s "$V"; printf %s "$1" >&2`, "sh", text)
		cmd.Env = []string{"V=" + text}
		if r := rig.Try(t, cmd); r.Err != nil || r.Stdout != text || r.Stderr != text {
			t.Errorf("%.300q came back as %.300q and %.300q (%v)", text, r.Stdout, r.Stderr, r.Err)
		}
	}

	dir := rig.GuestTempDir(t, s) + "/\xff\n 'x'"
	rig.Output(t, s.Command(rig.Context(t), "mkdir", dir))
	pwd := s.Command(rig.Context(t), "pwd")
	pwd.Dir = dir
	if got := rig.Output(t, pwd); got != dir+"\n" {
		t.Errorf("ran in %q, want %q", got, dir)
	}
}

func TestCallEnvironment(t *testing.T) {
	t.Setenv("HOSTS_OWN", "private")
	s := rig.SharedSession(t)
	cmd := s.Command(rig.Context(t), "env")
	cmd.Env = []string{"A=1", "HOME=/elsewhere", "A=2", "EMPTY="}
	got := strings.Fields(rig.Output(t, cmd))
	slices.Sort(got)
	want := []string{"A=2", "EMPTY=", "HOME=/elsewhere", "LANG=C.UTF-8", "LOGNAME=root", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "USER=root"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}

	cmd = rig.Script(t, s, "grep -c s3cret /proc/cmdline")
	cmd.Env = []string{"T=s3cret"}
	if r := rig.Try(t, cmd); r.Stdout != "0\n" {
		t.Errorf("got %q and %q, want no match on the kernel's command line", r.Stdout, r.Stderr)
	}

	cmd = s.Command(rig.Context(t), "true")
	cmd.Env = []string{"PATH=/nope"}
	if err := cmd.Run(); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v, want the program to be sought in the call's PATH", err)
	}
}

func TestCallUser(t *testing.T) {
	s := rig.SharedSession(t)
	for _, c := range []struct{ user, script, want string }{
		{"", "echo $(id -u) $(id -g) $HOME $(pwd)", "0 0 /root /\n"},
		{"agent", "echo $(id -u) $(id -g) $HOME $USER", "1000 1000 /home/agent agent\n"},
		{"1234:5678", "echo $(id -u) $(id -G)", "1234 5678\n"},
		{"1000", "sudo -n id -u", "0\n"},
		{"1000", "unshare -Ur id -u", "0\n"},
	} {
		cmd := rig.Script(t, s, c.script)
		cmd.User = c.user
		if r := rig.Try(t, cmd); r.Err != nil || r.Stdout != c.want || r.Stderr != "" {
			t.Errorf("%q: got %q, stderr %q and %v", c, r.Stdout, r.Stderr, r.Err)
		}
	}
}

// The launcher has already looked up root when the first call edits /etc/passwd.
func TestCallSeesAChangeToItsUser(t *testing.T) {
	t.Parallel()
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{})
	rig.WantOutput(t, s, "sed -i 's|:/root:|:/tmp:|' /etc/passwd", "")
	rig.WantOutput(t, s, "echo $HOME", "/tmp\n")
}

func TestCallInheritsOnlyItsStreams(t *testing.T) {
	// Descriptor 3 is the directory that ls is reading.
	if got := rig.Output(t, rig.SharedSession(t).Command(rig.Context(t), "ls", "/proc/self/fd")); got != "0\n1\n2\n3\n" {
		t.Errorf("open descriptors: %q", got)
	}
}

func TestCallReachesLocalhost(t *testing.T) {
	server := rig.SharedSession(t).Command(rig.Context(t), "perl", "-MSocket", "-e", `
		socket(L, PF_INET, SOCK_STREAM, 0); setsockopt(L, SOL_SOCKET, SO_REUSEADDR, 1);
		bind(L, sockaddr_in(8000, INADDR_LOOPBACK)) && listen(L, 1) or die $!;
		if (fork) { exec qw(curl -s http://localhost:8000/) }
		accept(C, L); 1 until <C> eq "\r\n"; print C "HTTP/1.0 200 OK\r\n\r\nok"`)
	if got := rig.Output(t, server); got != "ok" {
		t.Errorf("got %q, want ok", got)
	}
}

func TestCallAtTheLimits(t *testing.T) {
	longest := strings.Repeat("x", 128<<10-1)
	args := append([]string{"-c", `echo $# ${#7}`, "sh"}, slices.Repeat([]string{longest}, 7)...)
	if got := rig.Output(t, rig.SharedSession(t).Command(rig.Context(t), "sh", args...)); got != "7 131071\n" {
		t.Errorf("got %q, want 7 arguments of 131071 bytes", got)
	}
}
