//go:build linux && slow

package ssh

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/net/proxy"
	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestSlowSSHSession(t *testing.T) {
	u := newUser(t)
	u.OK("wake", "box")
	u.run("streams", checkStreams)
	u.run("users and shells", checkShells)
	u.run("variables", checkVariables)
	u.run("terminal", checkTerminal)
	u.run("signals", checkSignals)
	u.run("hangup", checkHangup)
	u.run("shared connection", checkSharedConnection)
	u.run("forwarding", checkForwarding)
	u.run("refusals", checkRefusals)
	u.run("waxvm ssh", checkCommandLine)
	u.run("secret", checkSecret)
	u.run("session's defaults", checkDefaults)
	u.run("lifecycle", checkLifecycle)
}

func checkStreams(u user) {
	u.want(`head -c 20000003 /dev/urandom >data
		ssh box.waxvm 'tee /dev/stderr' <data >out 2>err
		cmp data out; cmp data err`, "")
	u.want(`ssh box.waxvm yes | head -n 1 || echo "${PIPESTATUS[@]}"`, "y\n255 0\n")
	u.want(`ssh box.waxvm 'head -c 3' </dev/zero | wc -c`, "3\n")
	u.want(`ssh box.waxvm "printf %s 'a  b' \$((6*7))" "'\"'"`, `a  b42"`)
}

func checkShells(u user) {
	u.want(`ssh box.waxvm 'useradd -m -s /bin/dash dasher'
		for name in agent dasher nobody 4321; do ssh $name@box.waxvm 'echo $(id -u -n 2>/dev/null) $0 $SHELL $PWD'; done`,
		"agent bash /bin/bash /home/agent\ndasher dash /bin/dash /home/dasher\nnobody bash /bin/bash /\n4321 bash /bin/bash /\n")
	u.want(`ssh dasher@box.waxvm 'echo "export FROM=profile" >>.profile'
		echo 'echo $0 $FROM' | ssh -T dasher@box.waxvm`, "-dash profile\n")
	u.wantFailure("ssh stranger@box.waxvm true", 255, `unknown user "stranger"`)
	u.wantFailure("ssh box.waxvm no-such-program", 127, "command not found")
}

func checkVariables(u user) {
	u.want(`SENT='a b' KEPT=1 LANG=xx_XX.UTF-8 LC_TIME=C ssh -o SendEnv=SENT box.waxvm 'echo "$SENT/$KEPT/$LC_TIME"; env | grep -c xx_XX || :'`,
		"a b//C\n0\n")
}

// openTerminal starts ssh on a new pseudo-terminal of 31 by 101, whose erase key is Ctrl-H. It returns the user's side.
func (u user) openTerminal(args ...string) (screen *os.File, wait func() int) {
	master, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	rig.Must(u.T, err)
	screen = os.NewFile(uintptr(master), "terminal")
	u.T.Cleanup(func() { screen.Close() })
	number, err := unix.IoctlGetInt(master, unix.TIOCGPTN)
	rig.Must(u.T, errors.Join(err, unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0)))
	slave, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	rig.Must(u.T, err)
	defer slave.Close()
	modes, err := unix.IoctlGetTermios(master, unix.TCGETS)
	rig.Must(u.T, err)
	modes.Cc[unix.VERASE] = '\b'
	rig.Must(u.T, unix.IoctlSetTermios(master, unix.TCSETS, modes))
	resize(u.T, screen, 31, 101)

	cmd := u.ssh(args...)
	cmd.Env = append(cmd.Environ(), "TERM=vt100")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = slave, slave, slave
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	defer rig.CatchSignals()()
	rig.Must(u.T, cmd.Start())
	return screen, func() int {
		_ = cmd.Wait()
		return cmd.ProcessState.ExitCode()
	}
}

func resize(t *testing.T, screen *os.File, rows, columns uint16) {
	raw, err := screen.SyscallConn()
	rig.Must(t, err)
	rig.Must(t, raw.Control(func(fd uintptr) {
		rig.Must(t, unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns}))
	}))
}

// press types keys, and waits until the screen shows the text until.
func (u user) press(screen *os.File, keys, until string) {
	u.T.Helper()
	fmt.Fprint(screen, keys)
	rig.ReadUntil(u.T, screen, until)
}

func checkTerminal(u user) {
	screen, wait := u.openTerminal("agent@box.waxvm")
	u.press(screen, "", "$ ")
	u.press(screen, `echo $0 $TERM $(stty size) $([ $SSH_TTY = $(tty) ] && echo same) $(stty | grep -o 'erase = ..')`+"\r",
		"-bash vt100 31 101 same erase = ^H\r\n")
	resize(u.T, screen, 40, 120)
	u.press(screen, `until [ "$(stty size)" = '40 120' ]; do :; done; echo re''sized`+"\r", "resized")
	u.press(screen, `sh -c 'echo run""ning; exec cat'`+"\r", "running")
	u.press(screen, "\x03", "$ ")
	u.press(screen, "exit $?\r", "logout")
	if status := wait(); status != 130 {
		u.T.Errorf("ssh exited %d, want 130", status)
	}
	u.want(`ssh -qtt box.waxvm 'stty size; read -t 0.2 || echo $(($? > 128))' </dev/null`, "24 80\r\n1\r\n")
}

// dial connects Go's client, for the requests that OpenSSH's has no option for.
func (u user) dial(name string) *ssh.Client {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	rig.Must(u.T, err)
	ours, theirs := os.NewFile(uintptr(fds[0]), "client"), os.NewFile(uintptr(fds[1]), "server")
	defer ours.Close()
	defer theirs.Close()
	server := u.Command("ssh-proxy", "box.waxvm")
	server.Stdin, server.Stdout, server.Stderr = theirs, theirs, u.T.Output()
	rig.Must(u.T, server.Start())
	conn, err := net.FileConn(ours)
	rig.Must(u.T, err)
	u.T.Cleanup(func() {
		conn.Close()
		_ = server.Wait()
	})
	client, channels, requests, err := ssh.NewClientConn(conn, "box", &ssh.ClientConfig{User: name, HostKeyCallback: ssh.InsecureIgnoreHostKey()})
	rig.Must(u.T, err)
	return ssh.NewClient(client, channels, requests)
}

func checkSignals(u user) {
	client := u.dial("root")
	signalled := func(script string, signal ssh.Signal) *ssh.ExitError {
		session, err := client.NewSession()
		rig.Must(u.T, err)
		stdout, _ := session.StdoutPipe()
		rig.Must(u.T, session.Start(script))
		rig.ReadUntil(u.T, stdout, "ready\n")
		rig.Must(u.T, session.Signal(signal))
		exit, ok := errors.AsType[*ssh.ExitError](session.Wait())
		if !ok {
			u.T.Fatalf("%s has no exit status or signal", script)
		}
		return exit
	}
	if exit := signalled("trap 'exit 9' USR1; echo ready; while :; do sleep 0.1; done", ssh.SIGUSR1); exit.ExitStatus() != 9 || exit.Signal() != "" {
		u.T.Errorf("a command that caught its signal: %v", exit)
	}
	for _, signal := range []ssh.Signal{ssh.SIGTERM, ssh.SIGKILL} {
		if exit := signalled("echo ready; exec sleep 1000", signal); exit.Signal() != string(signal) {
			u.T.Errorf("after %s: %v", signal, exit)
		}
	}
}

func checkHangup(u user) {
	// A job outlives its command. Reading a FIFO proves that its writer still lives.
	u.want(`ssh box.waxvm 'mkfifo job; nohup sh -c "echo alive >job" &>/dev/null &'; ssh box.waxvm cat job`, "alive\n")

	// When the terminal's window closes, the shell and its jobs end, except for those under nohup or in their own session.
	screen, wait := u.openTerminal("box.waxvm")
	u.press(screen, "", "# ")
	u.press(screen, "mkfifo a b; nohup sh -c 'echo >ready-a; echo nohup >a' & setsid sh -c 'echo >ready-b; echo daemon >b' &\r", "# ")
	u.press(screen, "until [ -e ready-a -a -e ready-b ]; do :; done; exec 9>lock; flock 9; sleep 1000 & sh -c 'echo run\"\"ning; exec sleep 1000'\r", "running")
	screen.Close()
	wait()
	u.want(`ssh box.waxvm 'flock lock cat a b'`, "nohup\ndaemon\n")

	// Input that is cut short must not look complete, and a writer must not run on with nobody reading.
	for _, script := range []string{"echo ready; cat >/dev/null; touch complete", "echo ready; (trap '' HUP; while echo; do sleep 0.1; done); true"} {
		p := u.Start(u.ssh("box.waxvm", "exec 9>lock; flock 9; "+script))
		p.AwaitLine("ready")
		rig.Must(u.T, p.Process.Kill())
		p.Finish()
		u.want(`ssh box.waxvm 'flock lock test ! -e complete'`, "")
	}
}

func checkSharedConnection(u user) {
	// Each command waits for all the others, so they must run at once.
	u.want(`ssh -M -S socket -o ControlPersist=yes box.waxvm mkdir arrived
		trap 'ssh -q -S socket -O exit box.waxvm' EXIT
		for i in {1..20}; do
			ssh -S socket -o ProxyCommand=false box.waxvm \
				"cd arrived; : >$i; until set -- *; [ \$# = 20 ]; do sleep 1; done; exit $i" &
			clients+=($!)
		done
		for client in "${clients[@]}"; do wait $client || printf '%s ' $?; done`,
		"1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 ")
}

func checkForwarding(u user) {
	// VS Code gives sh a script that starts its server, keeps stdin open, and reaches the server through SOCKS.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(u.T, err)
	socks := listener.Addr().String()
	listener.Close()
	p := u.Start(u.ssh("-T", "-D", socks, "-o", "ExitOnForwardFailure=yes", "-o", "ConnectTimeout=15", "box.waxvm", "sh"))
	fmt.Fprintf(p.In, echoServer+" &\n", 7001)
	p.AwaitLine("listening")
	dialer, err := proxy.SOCKS5("tcp", socks, nil, nil)
	rig.Must(u.T, err)
	conn, err := dialer.Dial("tcp", "127.0.0.1:7001")
	rig.Must(u.T, err)
	wantEcho(u.T, conn)

	fmt.Fprintf(p.In, echoServer+" &\n", 7002)
	p.AwaitLine("listening")
	u.want(`seq 300000 >lines; ssh -W localhost:7002 box.waxvm <lines | cmp - <(printf 'got '; cat lines)`, "")
	p.In.Close()
	p.Finish().Want(u.T, rig.CLIResult{})

	u.wantFailure("ssh -W localhost:7003 box.waxvm", 255, "connection refused")
	u.wantFailure("ssh -W example.invalid:80 box.waxvm", 255, "the host must be localhost or an IP address")
}

func checkRefusals(u user) {
	u.wantFailure("ssh -o ExitOnForwardFailure=yes -R 7004:localhost:1 box.waxvm true", 255, "remote forwarding (ssh -R) is not supported")
	u.wantFailure("ssh -s box.waxvm netconf", 255, "subsystem request failed")
	if _, err := u.dial("root").Dial("unix", "/run/some.sock"); err == nil || !strings.Contains(err.Error(), "no Unix sockets") {
		u.T.Errorf("forwarding to a Unix socket: %v", err)
	}
	const withAgent = `ssh-agent ssh -F config %s box.waxvm 'test -n "$SSH_AUTH_SOCK"'`
	u.Start(u.script(fmt.Sprintf(withAgent, ""))).Finish().Want(u.T, rig.CLIResult{Status: 1})
	u.wantFailure(fmt.Sprintf(withAgent, "-A"), 1, "your SSH agent is not forwarded")
}

func checkCommandLine(u user) {
	u.Run("ssh", "agent@box", "id", "-un", ";", "exit 7").Want(u.T, rig.CLIResult{Status: 7, Stdout: "agent\n"})
	u.WantOutput("agent\n", "ssh", "box", "-l", "agent", "--", "whoami")
	u.WantOutput("yes\r\n", "ssh", "-qtt", "box", "test -t 1 && echo yes")
	u.want(`echo 'echo $0' | waxvm ssh -T box`, "-bash\n")
}

func checkSecret(u user) {
	server, certificate := fixture.HTTPS(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("Authorization") == "Bearer fake-value")
	}))
	defer server.Close()
	u.write("server.pem", string(certificate))
	u.write("key", "fake-value")
	u.OK("update", "box", "--allow", "api.example.com", "--connect-to", "api.example.com:443="+server.Listener.Addr().String(),
		"--upstream-ca", filepath.Join(u.Home, "server.pem"), "--secret", "name=KEY,host=api.example.com,from-file="+filepath.Join(u.Home, "key"))
	u.want(`ssh agent@box.waxvm 'test "$KEY" != fake-value && curl -sS -H "Authorization: Bearer $KEY" https://api.example.com/'`, "true")
}

func checkDefaults(u user) {
	u.OK("exec", "box", "--", "install", "-d", "-o", "agent", "/srv/app")
	u.OK("update", "box", "-u", "agent", "-w", "/srv/app", "-e", "MODE=test", "-e", "PATH=/opt/tools/bin:/usr/bin:/bin")
	u.want(`ssh box.waxvm 'echo $(whoami) $PWD $MODE $PATH; mkdir ~/bin'; ssh root@box.waxvm 'echo $(whoami) $PWD $MODE'`,
		"agent /srv/app test /opt/tools/bin:/usr/bin:/bin\nroot /srv/app test\n")
	// Debian's /etc/profile replaces PATH, and ~/.profile then adds ~/bin.
	u.want(`echo 'echo $PWD $MODE; echo $PATH | cut -d: -f1-4' | ssh -T box.waxvm`, "/srv/app test\n/home/agent/bin:/opt/tools/bin:/usr/bin:/bin\n")
	u.want(`echo note >note; scp note 'box.waxvm:~/note'; ssh box.waxvm 'stat -c %U ~/note'`, "agent\n")
}

func checkLifecycle(u user) {
	u.OK("update", "box", "--call-timeout", "1s")
	u.want(`ssh box.waxvm 'sleep 2; echo done'`, "done\n")

	p := u.Start(u.ssh("box.waxvm", "cat"))
	fmt.Fprintln(p.In, "before")
	p.AwaitLine("before")
	u.OK("pause", "box")
	fmt.Fprintln(p.In, "after")
	p.AwaitLine("after")

	// To the host, this guest now looks like one that an older release has booted.
	u.OK("exec", "box", "-u", "root", "--timeout", "5m", "--", "mount", "-t", "tmpfs", "none", "/run/waxvm")
	u.wantFailure("ssh box.waxvm true", 255, "run 'waxvm sleep box'")

	u.OK("sleep", "box")
	p.Finish().WantFailure(u.T, 255, "interrupted")
	u.want("ssh -o ConnectTimeout=15 box.waxvm echo awake", "awake\n")
}
