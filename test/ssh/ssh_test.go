//go:build linux

package ssh

import (
	"fmt"
	"io"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

// echoServer listens on a port of the guest, prints "listening", and echoes one connection's input once that has ended.
const echoServer = `perl -MIO::Socket::INET -e '
	$server = IO::Socket::INET->new(Listen => 1, LocalAddr => "127.0.0.1:%d") or die;
	$| = 1; print "listening\n"; $client = $server->accept; @input = <$client>; print $client "got ", @input'`

func TestSSH(t *testing.T) {
	u := newUser(t)

	u.run("command", func(u user) { // this also wakes the session
		p := u.Start(u.ssh("box.waxvm", `echo $(id -un) $PWD $0; tr a-z A-Z; echo problem >&2; exit 42`))
		fmt.Fprint(p.In, "input\x00\xff")
		p.In.Close()
		p.Finish().Want(u.T, rig.CLIResult{Status: 42, Stdout: "root /root bash\nINPUT\x00\xff", Stderr: "problem\n"})
	})

	u.run("scp and sftp", func(u user) {
		u.want(`head -c 700001 /dev/urandom >data
			scp data agent@box.waxvm:
			echo 'get /home/agent/data back' | sftp -b - box.waxvm >/dev/null
			cmp data back`, "")
	})

	u.run("local forward", func(u user) {
		socket := filepath.Join(rig.TempDir, "forward")
		p := u.Start(u.ssh("-L", socket+":localhost:7000", "box.waxvm", fmt.Sprintf(echoServer, 7000)))
		p.AwaitLine("listening")
		conn, err := net.Dial("unix", socket)
		rig.Must(u.T, err)
		wantEcho(u.T, conn)
		p.Finish().Want(u.T, rig.CLIResult{})
	})

	u.run("hangup", func(u user) {
		p := u.Start(u.ssh("box.waxvm", `mkfifo /tmp/{hungup,survived}
			trap 'echo HUP >/tmp/hungup' HUP; (echo alive >/tmp/survived) & echo ready; wait`))
		p.AwaitLine("ready")
		rig.Must(u.T, p.Process.Kill())
		p.Finish()
		u.WantOutput("HUP\nalive\n", "ssh", "box", "cat", "/tmp/hungup", "/tmp/survived")
	})

	u.run("missing session", func(u user) {
		u.wantFailure("ssh nope.waxvm true", 255, "waxvm: open nope: no such session")
		u.wantFailure("waxvm ssh nope true", 255, "waxvm: open nope: no such session")
	})
}

// wantEcho talks to echoServer, which needs a half-close to arrive.
func wantEcho(t *testing.T, conn net.Conn) {
	t.Helper()
	defer conn.Close()
	fmt.Fprint(conn, "ping")
	rig.Must(t, conn.(interface{ CloseWrite() error }).CloseWrite())
	if got, err := io.ReadAll(conn); string(got) != "got ping" || err != nil {
		t.Errorf("the server answered %q, %v", got, err)
	}
}

// wantFailure runs a script on this machine, and checks its exit status and that its stderr contains says.
func (u user) wantFailure(script string, status int, says string) {
	u.T.Helper()
	if got := u.Start(u.script(script)).Finish(); got.Status != status || !strings.Contains(got.Stderr, says) {
		u.T.Errorf("%s: got %#v\nwant status %d and a message with %q", script, got, status, says)
	}
}

// This boots no guest. A connection succeeds only if the proxy has found the session, and a refusal shows the name that it got.
func TestSSHConfigQuoting(t *testing.T) {
	u := user{rig.NewDaemonCLI(t)}
	u.OK("create", "box")
	u.want(`odd=$HOME/'a b%h '\''c" $(touch injected) #\'
		mkdir "$odd" && cp "$(type -P waxvm)" "$odd/waxvm" && ln -s "$state" "$odd/state"
		(cd "$odd" && WAXVM_DIR=state ./waxvm ssh-config) >config
		ssh -N -f -M -S socket box.waxvm </dev/null &>/dev/null
		ssh -S socket -O exit box.waxvm 2>&1`, "Exit request sent.\r\n")

	// Newer versions of ssh refuse shell characters on the command line, but not in HostName.
	u.wantFailure(`ssh -o 'HostName="$(touch injected);a.waxvm"' box.waxvm`, 255, `invalid session name "$(touch injected);a"`)
	u.wantFailure(`ssh -o HostName=--help box.waxvm`, 255, `invalid session name "--help"`)
	// With "Match final", ssh compares the block's patterns with HostName too.
	u.want(`echo 'Match final all' >>config
		for name in a.waxvm "a'b'.waxvm"; do ssh -TG -o "HostName=\"$name\"" alias | grep -c ^proxycommand || :; done
		test ! -e injected`, "1\n0\n")
}
