//go:build linux

package test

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
)

// cliPortServer answers its first client once that has finished. With its second it finishes first,
// and prints what it then hears.
const cliPortServer = `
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

func testCLIForward(c sessionCLI) {
	t := c.t
	server := c.start(c.command("attach", "dev", "echo"))
	server.awaitLine("listening")
	forward := startStoppable(c.cli, "forward", "dev", "0:7000")
	address, _ := forward.stdout.ReadString('\n')
	if address = strings.TrimSpace(address); !strings.HasPrefix(address, "127.0.0.1:") {
		t.Fatalf("it listens on %q", address)
	}
	dial := func() *net.TCPConn {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(patience))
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
	server.wait().expect(t, cliResult{stdout: "still here\n"})

	refused, err := net.Dial("tcp", address) // the reset can come before this returns
	if err == nil {
		defer refused.Close()
		_, err = refused.Read(make([]byte, 1))
	}
	if !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("with no server, got %v", err)
	}
	c.run("forward", "dev", address+":7000").expectFailure(t, 125, "give another LOCAL")
	if err := forward.Process.Signal(syscall.SIGINT); err != nil {
		t.Fatal(err)
	}
	forward.wait().expectFailure(t, 0, "connection refused")
}

func testCLICopy(c sessionCLI) {
	t := c.t
	tree, back := filepath.Join(t.TempDir(), "a:b"), t.TempDir()
	contents := strings.Repeat("\x00\xff\r\n", 100_000)
	if err := errors.Join(
		os.MkdirAll(tree+"/sub", 0o755), os.WriteFile(tree+"/sub/file", []byte(contents), 0o700),
		os.Symlink("sub/file", tree+"/link"), unix.Mkfifo(tree+"/fifo\x1b", 0o600),
	); err != nil {
		t.Fatal(err)
	}
	c.run("cp", tree, "dev:/root").expectFailure(t, 0, `skipped `+tree+`/fifo\x1b`)
	c.prints("700 400000\n", "exec", "dev", "stat", "-Lc", "%a %s", "/root/a:b/link")
	c.ok("cp", "dev:/etc/passwd", "dev:")
	c.ok("exec", "dev", "cmp", "/etc/passwd", "passwd")
	c.ok("cp", "dev:/root/a:b", "dev:/srv")
	c.ok("exec", "dev", "chmod", "777", "/srv/a:b/sub")
	c.ok("cp", "dev:/srv/a:b/.", "dev:/root/again")
	c.prints("777\n", "exec", "dev", "stat", "-c", "%a", "/root/again/sub") // whatever this machine's umask

	p := c.startOnTerminal("cp", "dev:/root/again/.", back)
	p.press("", "2/2 files")
	p.expectExit(0)
	if got, err := os.ReadFile(back + "/link"); err != nil || string(got) != contents {
		t.Errorf("%d bytes came back (%v)", len(got), err)
	}

	c.ok("exec", "dev", "--", "sh", "-c", "mkdir -p /srv/project/.git; echo guest >/srv/project/.git/config")
	fileScript(t, back, "mkdir .git; echo own >.git/config")
	c.run("cp", "dev:/srv/project/.", back).expectFailure(t, 0, "skipped /srv/project/./.git: the target has a git repository there; with --overwrite-git")
	wantScript(t, back, "cat .git/config", "own\n")
	c.ok("cp", "--overwrite-git", "dev:/srv/project/.", back)
	wantScript(t, back, "cat .git/config", "guest\n")

	piped := c.start(c.command("cp", "-u", "agent", "-", "dev:/home/agent/piped"))
	if _, err := io.WriteString(piped.stdin, contents); errors.Join(err, piped.stdin.Close()) != nil {
		t.Error(err)
	}
	piped.wait().expect(t, cliResult{})
	c.prints(contents, "cp", "dev:/home/agent/piped", "-")
	// Ctrl-C ends the producer too. A cp that is stopped meanwhile meets the signal and the end of its input at once.
	wantWhole := func() { c.prints("400000\n", "exec", "dev", "stat", "-c", "%s", "/home/agent/piped") }
	for range 5 {
		cut := c.start(c.command("cp", "-", "dev:/home/agent/piped"))
		must(t, fileErrOf(io.WriteString(cut.stdin, contents[:len(contents)/2]))) // more than a pipe holds, so cp is reading
		wantWhole()
		must(t, cut.Process.Signal(syscall.SIGSTOP))
		must(t, unix.Waitid(unix.P_PID, cut.Process.Pid, new(unix.Siginfo), unix.WSTOPPED, nil))
		must(t, errors.Join(cut.Process.Signal(syscall.SIGINT), cut.stdin.Close(), cut.Process.Signal(syscall.SIGCONT)))
		if got := cut.wait(); got.status == 0 {
			t.Errorf("an interrupted cp gave %+v", got)
		}
	}
	wantWhole()
	c.run("cp", "-u", "agent", "dev:/etc/shadow", "-").expectFailure(t, 125, "permission denied")
	c.run("cp", "dev:/nosuch", back).expectFailure(t, 125, "/nosuch: no such file")
}
