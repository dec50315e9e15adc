//go:build linux

package test

import (
	"bytes"
	"encoding/base64"
	"image"
	"image/png"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestMCP(t *testing.T) {
	t.Parallel()
	c := newSessionCLI(t)
	m := startMCP(c.cli, "dev", "--memory", "256M")
	m.wantTools("bash(command shell? timeout_seconds?)", "edit(new_string old_string path replace_all?)",
		"read(max_lines? path start_line?)", "write(content path)")
	if info := cliJSON[cliSession](c, "info", "dev", "--json"); info.State != "asleep" || info.Memory != 256<<20 {
		t.Errorf("before any call, the session is %+v", info)
	}
	if got := m.server.Tools[0].Description; !strings.Contains(got, "After 5m0s without a call of a tool") {
		t.Errorf("bash is described as %q", got)
	}
	long := m.begin("bash", `{"command": "sleep 30", "shell": "long"}`)
	checkBashTool(t, m)
	m.awaitProgress(long)
	m.cancel(long)
	checkLongOutput(t, m)
	checkReadTool(t, m)
	checkWriteTools(t, m)

	// Each way of leaving a call kills it.
	hang := func(m *mcpClient) (id int) {
		id = m.begin("bash", `{"command": "sleep 600 & echo $! >/tmp/pid; wait"}`)
		m.bash("until [ -s /tmp/pid ]; do sleep 0.05; done; mv /tmp/pid /tmp/hung").succeeds(t, "")
		return id
	}
	const awaitKilled = "while [ -e /proc/$(cat /tmp/hung) ]; do sleep 0.05; done"
	m.cancel(hang(m))
	m.bash(awaitKilled).succeeds(t, "")
	hang(m)
	m.close()

	// The next agent finds the same session and shell, with its own flags applied.
	m = startMCP(c.cli, "dev", "--label", "agent=second", "--image", "tools", "--disk", "1G")
	m.bash(awaitKilled+"; pwd").succeeds(t, "/etc\n")
	if info := cliJSON[cliSession](c, "info", "dev", "--json"); info.Labels["agent"] != "second" || info.Memory != 256<<20 {
		t.Errorf("for the second agent, the session is %+v", info)
	}
	checkRestartNotes(t, c, m)
	hang(m)
	server := holdProcess(t, m.server.PID)
	server.signal(unix.SIGTERM)
	pollUntil(t, "the server's exit", server.exited)
	c.ok("exec", "dev", "--", "sh", "-c", awaitKilled)
	m.stdin.Close()
	if said := m.wait().stderr; !strings.Contains(said, "dev exists, and keeps its image") {
		t.Errorf("of another image, the server said %q", said)
	}
}

func checkRestartNotes(t *testing.T, c sessionCLI, m *mcpClient) {
	const restarted = "[the machine has restarted since the last result"
	holdProcess(t, cliJSON[cliSession](c, "info", "dev", "--json").VM.PID).kill()
	pollUntil(t, "the crash is noticed", func() bool { return cliJSON[cliSession](c, "info", "dev", "--json").VM == nil })
	reply := m.call("read", `{"path": "/nope"}`)
	for _, want := range []string{restarted, "crashed", "no such file"} {
		reply.fails(t, want)
	}
	if got := m.bash("true").text(); got != "[exit status 0]" {
		t.Errorf("the result after that is %q", got)
	}
}

func checkBashTool(t *testing.T, m *mcpClient) {
	m.bash(`cd /etc; export KEPT=yes; echo out; echo err >&2; cat; printf 'é\xff\0'`).succeeds(t, "out\nerr\né\\xff\\x00\n[exit status 0]")
	m.bash("echo $PWD $KEPT; exit 3").fails(t, "/etc yes\n[exit status 3]")
	m.call("bash", `{"command": "echo $PWD $KEPT.", "shell": "other"}`).succeeds(t, "/ .\n")
	m.bash("kill -TERM $$").fails(t, "[ended by signal 15 (terminated)]")
	m.bash("getent hosts example.com").fails(t, "with --allow example.com]")

	// A timeout takes a script that is still running, but not what an earlier one has left in the background.
	seconds := 1
	timed := func(script string) toolReply {
		return m.call("bash", `{"command": %s, "timeout_seconds": `+strconv.Itoa(seconds)+`}`, script)
	}
	for seconds < 100 && timed("sleep 600 & export SERVER=$!").IsError {
		seconds *= 2 // the guest is busy
	}
	timed("sleep 600").fails(t, "[timed out after "+strconv.Itoa(seconds)+" s")
	m.bash("kill $SERVER").succeeds(t, "[exit status 0]")

	m.call("bash", `{"command": "true", "timeout_seconds": 120000}`).fails(t, "from 1 to 3600")
	m.call("bash", `{"command": "true", "shell": "../x"}`).fails(t, "../x")
	m.call("bash", `{"script": "true"}`).fails(t, "script")
	m.bash(" ").fails(t, "empty")
}

func checkLongOutput(t *testing.T, m *mcpClient) {
	got := m.bash("seq 20000").text()
	cut := regexp.MustCompile(`\[lines (\d+) to (\d+) are cut; read or grep them in (\S+)\]\n`).FindStringSubmatch(got)
	if cut == nil || len(got) > 21_000 {
		t.Fatalf("got %d bytes: %.200q", len(got), got)
	}
	first, _ := strconv.Atoi(cut[1])
	last, _ := strconv.Atoi(cut[2])
	if want := seqOutput(first-1) + cut[0] + strings.TrimPrefix(seqOutput(20000), seqOutput(last)) + "[exit status 0]"; got != want {
		t.Errorf("it is not all but lines %d to %d", first, last)
	}
	m.call("read", `{"path": %s, "start_line": 9000, "max_lines": 2}`, cut[3]).
		succeeds(t, "  9000\t9000\n  9001\t9001\n[there is more; go on with start_line 9002]")
	m.bash("seq 20000 | cmp - "+cut[3]).succeeds(t, "[exit status 0]")

	m.bash("touch /tmp/waxvm-output/0{10..40}; seq 9000").succeeds(t, "read or grep")
	m.bash("ls /tmp/waxvm-output | wc -l; ls "+cut[3]).succeeds(t, "20\n")
	m.bash("rm -r /tmp/waxvm-output; touch /tmp/waxvm-output; seq 9000").succeeds(t, "they could not be saved: mkdir")
}

func checkReadTool(t *testing.T, m *mcpClient) {
	var file bytes.Buffer
	must(t, png.Encode(&file, image.NewGray(image.Rect(0, 0, 3, 2))))
	m.bash("base64 -d >/tmp/picture <<<"+base64.StdEncoding.EncodeToString(file.Bytes())+"; head -c -20 /tmp/picture >/tmp/cut; mkfifo /tmp/fifo; : >/tmp/empty").succeeds(t, "")
	if size := m.call("read", `{"path": "/tmp/picture"}`).image(t).Bounds().Size(); size != image.Pt(3, 2) {
		t.Errorf("the image is %v", size)
	}
	file.Reset()
	must(t, png.Encode(&file, image.NewGray(image.Rect(0, 0, 4001, 6))))
	m.bash("base64 -d >/tmp/wide <<<"+base64.StdEncoding.EncodeToString(file.Bytes())).succeeds(t, "")
	wide := m.call("read", `{"path": "/tmp/wide"}`)
	if wide.succeeds(t, "1334x2 pixels, scaled down from 4001x6"); wide.image(t).Bounds().Size() != image.Pt(1334, 2) {
		t.Errorf("the wide image is %v", wide.image(t).Bounds())
	}
	m.call("read", `{"path": "/tmp/empty"}`).succeeds(t, "[the file is empty]")
	m.call("read", `{"path": "/proc/version"}`).succeeds(t, "     1\tLinux version")
	for path, want := range map[string]string{
		"/bin/true": "is a binary file", "/tmp": "is a directory", "/tmp/fifo": "pipe", "/nope": "/nope: no such file", "passwd": "must be absolute",
		"/tmp/cut": "damaged or unfinished",
	} {
		m.call("read", `{"path": %s}`, path).fails(t, want)
	}
}

func checkWriteTools(t *testing.T, m *mcpClient) {
	const path = "/root/new/it's $(here).txt"
	edit := func(from, to string) (id int) {
		return m.begin("edit", `{"path": %s, "old_string": %s, "new_string": %s}`, path, from, to)
	}
	m.call("write", `{"path": %s, "content": "draft"}`, path).succeeds(t, "Created")
	m.bash("chmod 750 /root/new/*").succeeds(t, "")
	m.call("write", `{"path": %s, "content": %s}`, path, "één\r\ntwo\r\ntwo\r\na b c d\r\n").succeeds(t, "Replaced")
	m.call("read", `{"path": %s}`, path).succeeds(t, "     1\téén\n     2\ttwo\n")
	m.await(edit("two", "2")).fails(t, "first on line 2 and last on line 3")
	m.await(edit("three", "3")).fails(t, "is unchanged: old_string is not in it")
	m.await(edit("één\ntwo", "1\n2")).succeeds(t, "on line 1")
	m.call("edit", `{"path": %s, "old_string": " ", "new_string": "", "replace_all": true}`, path).succeeds(t, "in 3 places")
	for _, id := range []int{edit("a", "A"), edit("b", "B"), edit("c", "C"), edit("d", "D")} { // all at once
		m.await(id).succeeds(t, "on line 4")
	}
	m.bash("stat -c %a /root/new/*; cat /root/new/*").succeeds(t, "750\n1\r\n2\r\ntwo\r\nABCD\r\n[exit")
	m.call("write", `{"path": "/tmp/fifo", "content": ""}`).fails(t, "pipe")
}

func TestMCPWithoutAName(t *testing.T) {
	t.Parallel()
	dir := seededDir(t)
	m := startMCP(newCLI(t, "WAXVM_DIR="+dir), "--memory", "256M")
	if !strings.Contains(m.server.Instructions, "is deleted") {
		t.Errorf("the instructions are %q", m.server.Instructions)
	}
	if got := m.server.Tools[0].Description; !strings.Contains(got, "Background jobs keep running") {
		t.Errorf("bash is described as %q", got)
	}
	m.bash("uname").succeeds(t, "Linux\n")
	m.close()
	wantNoProcessIn(t, dir)
	wantNoSessionIn(t, dir)
}
