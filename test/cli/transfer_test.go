//go:build linux

package cli

import (
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/test/internal/rig"
)

// portServer is a Python server for two clients. It reads all of the first client's data before it answers.
// With the second client it closes its own side first, and then prints what it reads.
const portServer = `
import socket
server = socket.create_server(("127.0.0.1", 7000))
print("listening")
c, _ = server.accept()
c.sendall(c.makefile("rb").read().upper())
c.close()
c, _ = server.accept()
c.sendall(b"bye")
c.shutdown(socket.SHUT_WR)
print(c.makefile().read())
`

func checkForward(c rig.CLI) {
	t := c.T
	server := c.Start(c.Command("attach", "dev", "echo"))
	server.AwaitLine("listening")
	forward := rig.StartStoppable(c, "forward", "dev", "0:7000")
	address, _ := forward.Out.ReadString('\n')
	address = strings.TrimSpace(address)
	if !strings.HasPrefix(address, "127.0.0.1:") {
		t.Fatalf("it listens on %q", address)
	}
	dial := func() *net.TCPConn {
		conn, err := net.Dial("tcp", address)
		rig.Must(t, err)
		t.Cleanup(func() { conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(rig.Timeout))
		return conn.(*net.TCPConn)
	}
	say := func(conn *net.TCPConn, text string) {
		if _, err := io.WriteString(conn, text); errors.Join(err, conn.CloseWrite()) != nil {
			t.Fatal(err)
		}
	}
	hear := func(conn *net.TCPConn, want string) {
		if got, err := io.ReadAll(conn); err != nil || string(got) != want {
			t.Fatalf("heard %.100q (%v), want %.100q", got, err, want)
		}
	}
	first := dial()
	say(first, strings.Repeat("abc", 100_000))
	hear(first, strings.Repeat("ABC", 100_000))
	second := dial()
	hear(second, "bye")
	say(second, "still here")
	server.Finish().Want(t, rig.CLIResult{Stdout: "still here\n"})

	refused, err := net.Dial("tcp", address) // the reset can come before this returns
	if err == nil {
		defer refused.Close()
		_, err = refused.Read(make([]byte, 1))
	}
	if !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("with no server, got %v", err)
	}
	c.Run("forward", "dev", address+":7000").WantFailure(t, 125, "give another LOCAL")
	rig.Must(t, forward.Process.Signal(syscall.SIGINT))
	forward.Finish().WantFailure(t, 0, "connection refused")
}

func checkCopy(c rig.CLI) {
	t := c.T
	tree, back := filepath.Join(t.TempDir(), "a:b"), t.TempDir()
	contents := strings.Repeat("\x00\xff\r\n", 100_000)
	if err := errors.Join(
		os.MkdirAll(tree+"/sub", 0o755), os.WriteFile(tree+"/sub/file", []byte(contents), 0o700),
		os.Symlink("sub/file", tree+"/link"), unix.Mkfifo(tree+"/fifo\x1b", 0o600),
	); err != nil {
		t.Fatal(err)
	}
	c.Run("cp", tree, "dev:/root").WantFailure(t, 0, `skipped `+tree+`/fifo\x1b`)
	c.WantOutput("700 400000\n", "exec", "dev", "stat", "-Lc", "%a %s", "/root/a:b/link")
	c.OK("cp", "dev:/etc/passwd", "dev:")
	c.OK("exec", "dev", "cmp", "/etc/passwd", "passwd")
	c.OK("cp", "dev:/root/a:b", "dev:/srv")
	c.OK("exec", "dev", "chmod", "777", "/srv/a:b/sub")
	c.OK("cp", "dev:/srv/a:b/.", "dev:/root/again")
	c.WantOutput("777\n", "exec", "dev", "stat", "-c", "%a", "/root/again/sub") // whatever this machine's umask

	p := startOnTerminal(c, "cp", "dev:/root/again/.", back)
	p.press("", "2/2 files")
	p.wantExit(0)
	if got, err := os.ReadFile(back + "/link"); err != nil || string(got) != contents {
		t.Errorf("%d bytes came back (%v)", len(got), err)
	}

	c.OK("exec", "dev", "--", "sh", "-c", "mkdir -p /srv/project/.git; echo guest >/srv/project/.git/config")
	rig.RunOnHost(t, back, "mkdir .git; echo own >.git/config")
	c.Run("cp", "dev:/srv/project/.", back).WantFailure(t, 0, "skipped /srv/project/./.git: the target has a git repository there; with --overwrite-git")
	rig.WantHostOutput(t, back, "cat .git/config", "own\n")
	c.OK("cp", "--overwrite-git", "dev:/srv/project/.", back)
	rig.WantHostOutput(t, back, "cat .git/config", "guest\n")

	rig.RunOnHost(t, back, "mkdir some; cd some; touch a,b c d e; echo c >.gitignore")
	c.OK("cp", "--gitignore", "--exclude", "a,b", "--exclude", "d", back+"/some", "dev:/srv")
	c.WantOutput("e\n", "exec", "dev", "ls", "/srv/some")

	piped := c.Start(c.Command("cp", "-u", "agent", "-", "dev:/home/agent/piped"))
	if _, err := io.WriteString(piped.In, contents); errors.Join(err, piped.In.Close()) != nil {
		t.Error(err)
	}
	piped.Finish().Want(t, rig.CLIResult{})
	c.WantOutput(contents, "cp", "dev:/home/agent/piped", "-")
	// Ctrl-C ends the producer too. Stopping cp meanwhile makes it see the signal and the end of its input at the same time.
	wantWhole := func() { c.WantOutput("400000\n", "exec", "dev", "stat", "-c", "%s", "/home/agent/piped") }
	for range 5 {
		cut := c.Start(c.Command("cp", "-", "dev:/home/agent/piped"))
		rig.Must(t, rig.ErrOf(io.WriteString(cut.In, contents[:len(contents)/2]))) // more than a pipe holds, so cp is reading
		wantWhole()
		rig.Must(t, cut.Process.Signal(syscall.SIGSTOP))
		rig.Must(t, unix.Waitid(unix.P_PID, cut.Process.Pid, new(unix.Siginfo), unix.WSTOPPED, nil))
		rig.Must(t, errors.Join(cut.Process.Signal(syscall.SIGINT), cut.In.Close(), cut.Process.Signal(syscall.SIGCONT)))
		if got := cut.Finish(); got.Status == 0 {
			t.Errorf("an interrupted cp gave %+v", got)
		}
	}
	wantWhole()
	c.Run("cp", "-u", "agent", "dev:/etc/shadow", "-").WantFailure(t, 125, "permission denied")
	c.Run("cp", "dev:/nosuch", back).WantFailure(t, 125, "/nosuch: no such file")
}
