//go:build linux

package cli

import (
	"bytes"
	"encoding/base64"
	"image"
	"image/png"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/test/internal/mcpclient"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestMCP(t *testing.T) {
	t.Parallel()
	c := rig.NewDaemonCLI(t)
	m := mcpclient.Start(c, "dev", "--memory", "256M")
	m.WantTools("bash(command shell? timeout_seconds?)", "edit(new_string old_string path replace_all?)",
		"read(max_lines? path start_line?)", "write(content path)")
	if info := rig.CLIJSON[rig.CLISession](c, "info", "dev", "--json"); info.State != "asleep" || info.Memory != 256<<20 {
		t.Errorf("before any call, the session is %+v", info)
	}
	if got := m.Server.Tools[0].Description; !strings.Contains(got, "After 5m0s without a call of a tool") {
		t.Errorf("bash is described as %q", got)
	}
	long := m.Begin("bash", `{"command": "sleep 30", "shell": "long"}`)
	checkBashTool(t, m)
	m.AwaitProgress(long)
	m.CancelCall(long)
	checkLongOutput(t, m)
	checkReadTool(t, m)
	checkWriteTools(t, m)
	checkRecords(t, c, m)

	// Cancelling a call kills it, and so does disconnecting.
	hang := func(m *mcpclient.Client) (id int) {
		id = m.Begin("bash", `{"command": "sleep 600 & echo $! >/tmp/pid; wait"}`)
		m.Bash("until [ -s /tmp/pid ]; do sleep 0.05; done; mv /tmp/pid /tmp/hung").WantSuccess(t, "")
		return id
	}
	const awaitKilled = "while [ -e /proc/$(cat /tmp/hung) ]; do sleep 0.05; done"
	m.CancelCall(hang(m))
	m.Bash(awaitKilled).WantSuccess(t, "")
	hang(m)
	m.Close()

	// The next agent finds the same session and shell, with its own flags applied.
	m = mcpclient.Start(c, "dev", "--label", "agent=second", "--image", "tools", "--disk", "1G")
	m.Bash(awaitKilled+"; pwd").WantSuccess(t, "/etc\n")
	if info := rig.CLIJSON[rig.CLISession](c, "info", "dev", "--json"); info.Labels["agent"] != "second" || info.Memory != 256<<20 {
		t.Errorf("for the second agent, the session is %+v", info)
	}
	checkRestartNotes(t, c, m)
	hang(m)
	server := rig.OpenProcess(t, m.Server.PID)
	server.Signal(unix.SIGTERM)
	rig.PollUntil(t, "the server's exit", server.Exited)
	c.OK("exec", "dev", "--", "sh", "-c", awaitKilled)
	m.In.Close()
	if said := m.Finish().Stderr; !strings.Contains(said, "dev exists, and keeps its image") {
		t.Errorf("of another image, the server said %q", said)
	}
}

// checkRecords looks afterwards at what the agent has done, as an operator would.
func checkRecords(t *testing.T, c rig.CLI, m *mcpclient.Client) {
	script := "echo $((6 * 7)); exit 5 #" + strings.Repeat("long ", 200)
	m.Bash(script).WantFailure(t, "42\n")
	calls := rig.CLIJSON[[]struct {
		ID     string
		Args   []string
		Result struct {
			ExitCode int `json:"exit_code"`
		}
	}](c, "calls", "dev", "--json")
	last := calls[len(calls)-1]
	if !slices.Equal(last.Args, []string{script}) || last.Result.ExitCode != 5 {
		t.Fatalf("the last call is %+v", last)
	}
	if got := c.Run("attach", "dev", last.ID); got.Stdout != "42\n" {
		t.Errorf("attach gave %+v", got)
	}
	var logs string
	rig.PollUntil(t, "the script's end is logged", func() bool {
		logs = c.OK("logs", "dev")
		return strings.Contains(logs, last.ID+`" ended: exit status 5`)
	})
	for _, want := range []string{
		last.ID + `" started: ` + script,
		`mcp write ok: {"bytes":5,"path":"/root/new/it's $(here).txt"}`,
		"mcp edit failed (/root/new/it's $(here).txt is unchanged",
		`mcp read ok: {"path":"/proc/version"}`,
	} {
		if !strings.Contains(logs, want) {
			t.Errorf("the logs lack %.100q", want)
		}
	}
}

func checkRestartNotes(t *testing.T, c rig.CLI, m *mcpclient.Client) {
	const restarted = "[the machine has restarted since the last result"
	rig.OpenProcess(t, rig.CLIJSON[rig.CLISession](c, "info", "dev", "--json").VM.PID).Kill()
	rig.PollUntil(t, "the crash is noticed", func() bool { return rig.CLIJSON[rig.CLISession](c, "info", "dev", "--json").VM == nil })
	reply := m.Call("read", `{"path": "/nope"}`)
	for _, want := range []string{restarted, "crashed", "no such file"} {
		reply.WantFailure(t, want)
	}
	if got := m.Bash("true").Text(); got != "[exit status 0]" {
		t.Errorf("the result after that is %q", got)
	}
}

func checkBashTool(t *testing.T, m *mcpclient.Client) {
	m.Bash(`cd /etc; export KEPT=yes; echo out; echo err >&2; cat; printf 'é\xff\0'`).WantSuccess(t, "out\nerr\né\\xff\\x00\n[exit status 0]")
	m.Bash("echo $PWD $KEPT; exit 3").WantFailure(t, "/etc yes\n[exit status 3]")
	m.Call("bash", `{"command": "echo $PWD $KEPT.", "shell": "other"}`).WantSuccess(t, "/ .\n")
	m.Bash("kill -TERM $$").WantFailure(t, "[ended by signal 15 (terminated)]")
	m.Bash("getent hosts example.com").WantFailure(t, "with --allow example.com]")

	// A timeout kills the script that is still running. It spares what an earlier script has left in the background.
	seconds := 1
	timed := func(script string) mcpclient.Reply {
		return m.Call("bash", `{"command": %s, "timeout_seconds": `+strconv.Itoa(seconds)+`}`, script)
	}
	for seconds < 100 && timed("sleep 600 & export SERVER=$!").IsError {
		seconds *= 2 // the guest is busy
	}
	timed("sleep 600").WantFailure(t, "[timed out after "+strconv.Itoa(seconds)+" s")
	m.Bash("kill $SERVER").WantSuccess(t, "[exit status 0]")

	m.Bash("printf %s "+strings.Repeat("x", 140_000)+" | wc -c; pgrep -f 'my own words'").WantFailure(t, "140000\n[exit status 1]")

	m.Call("bash", `{"command": "true", "timeout_seconds": 120000}`).WantFailure(t, "from 1 to 3600")
	m.Call("bash", `{"command": "true", "shell": "../x"}`).WantFailure(t, "../x")
	m.Call("bash", `{"script": "true"}`).WantFailure(t, "script")
	m.Bash(" ").WantFailure(t, "empty")
}

func checkLongOutput(t *testing.T, m *mcpclient.Client) {
	got := m.Bash("seq 20000").Text()
	cut := regexp.MustCompile(`\[lines (\d+) to (\d+) are cut; read or grep them in (\S+)\]\n`).FindStringSubmatch(got)
	if cut == nil || len(got) > 21_000 {
		t.Fatalf("got %d bytes: %.200q", len(got), got)
	}
	first, _ := strconv.Atoi(cut[1])
	last, _ := strconv.Atoi(cut[2])
	if want := rig.SeqOutput(first-1) + cut[0] + strings.TrimPrefix(rig.SeqOutput(20000), rig.SeqOutput(last)) + "[exit status 0]"; got != want {
		t.Errorf("it is not all but lines %d to %d", first, last)
	}
	m.Call("read", `{"path": %s, "start_line": 9000, "max_lines": 2}`, cut[3]).
		WantSuccess(t, "  9000\t9000\n  9001\t9001\n[there is more; go on with start_line 9002]")
	m.Bash("seq 20000 | cmp - "+cut[3]).WantSuccess(t, "[exit status 0]")

	m.Bash("touch /tmp/waxvm-output/0{10..40}; seq 9000").WantSuccess(t, "read or grep")
	m.Bash("ls /tmp/waxvm-output | wc -l; ls "+cut[3]).WantSuccess(t, "20\n")
	m.Bash("rm -r /tmp/waxvm-output; touch /tmp/waxvm-output; seq 9000").WantSuccess(t, "they could not be saved: mkdir")
}

func checkReadTool(t *testing.T, m *mcpclient.Client) {
	var file bytes.Buffer
	rig.Must(t, png.Encode(&file, image.NewGray(image.Rect(0, 0, 3, 2))))
	m.Bash("base64 -d >/tmp/picture <<<"+base64.StdEncoding.EncodeToString(file.Bytes())+"; head -c -20 /tmp/picture >/tmp/cut; mkfifo /tmp/fifo; : >/tmp/empty").WantSuccess(t, "")
	if size := m.Call("read", `{"path": "/tmp/picture"}`).Image(t).Bounds().Size(); size != image.Pt(3, 2) {
		t.Errorf("the image is %v", size)
	}
	file.Reset()
	rig.Must(t, png.Encode(&file, image.NewGray(image.Rect(0, 0, 4001, 6))))
	m.Bash("base64 -d >/tmp/wide <<<"+base64.StdEncoding.EncodeToString(file.Bytes())).WantSuccess(t, "")
	wide := m.Call("read", `{"path": "/tmp/wide"}`)
	wide.WantSuccess(t, "1334x2 pixels, scaled down from 4001x6")
	if wide.Image(t).Bounds().Size() != image.Pt(1334, 2) {
		t.Errorf("the wide image is %v", wide.Image(t).Bounds())
	}
	m.Call("read", `{"path": "/tmp/empty"}`).WantSuccess(t, "[the file is empty]")
	m.Call("read", `{"path": "/proc/version"}`).WantSuccess(t, "     1\tLinux version")
	for path, want := range map[string]string{
		"/bin/true": "is a binary file", "/tmp": "is a directory", "/tmp/fifo": "pipe", "/nope": "/nope: no such file", "passwd": "must be absolute",
		"/tmp/cut": "damaged or unfinished",
	} {
		m.Call("read", `{"path": %s}`, path).WantFailure(t, want)
	}
}

func checkWriteTools(t *testing.T, m *mcpclient.Client) {
	const path = "/root/new/it's $(here).txt"
	edit := func(from, to string) (id int) {
		return m.Begin("edit", `{"path": %s, "old_string": %s, "new_string": %s}`, path, from, to)
	}
	m.Call("write", `{"path": %s, "content": "draft"}`, path).WantSuccess(t, "Created")
	m.Bash("chmod 750 /root/new/*").WantSuccess(t, "")
	m.Call("write", `{"path": %s, "content": %s}`, path, "één\r\ntwo\r\ntwo\r\na b c d\r\n").WantSuccess(t, "Replaced")
	m.Call("read", `{"path": %s}`, path).WantSuccess(t, "     1\téén\n     2\ttwo\n")
	m.Await(edit("two", "2")).WantFailure(t, "first on line 2 and last on line 3")
	m.Await(edit("three", "3")).WantFailure(t, "is unchanged: old_string is not in it")
	m.Await(edit("één\ntwo", "1\n2")).WantSuccess(t, "on line 1")
	m.Call("edit", `{"path": %s, "old_string": " ", "new_string": "", "replace_all": true}`, path).WantSuccess(t, "in 3 places")
	for _, id := range []int{edit("a", "A"), edit("b", "B"), edit("c", "C"), edit("d", "D")} { // all at once
		m.Await(id).WantSuccess(t, "on line 4")
	}
	m.Bash("stat -c %a /root/new/*; cat /root/new/*").WantSuccess(t, "750\n1\r\n2\r\ntwo\r\nABCD\r\n[exit")
	m.Call("write", `{"path": "/tmp/fifo", "content": ""}`).WantFailure(t, "pipe")
}

func TestMCPWithoutAName(t *testing.T) {
	t.Parallel()
	dir := rig.SeededDir(t)
	m := mcpclient.Start(rig.NewCLI(t, "WAXVM_DIR="+dir), "--memory", "256M")
	if !strings.Contains(m.Server.Instructions, "is deleted") {
		t.Errorf("the instructions are %q", m.Server.Instructions)
	}
	if got := m.Server.Tools[0].Description; !strings.Contains(got, "Background jobs keep running") {
		t.Errorf("bash is described as %q", got)
	}
	m.Bash("uname").WantSuccess(t, "Linux\n")
	m.Close()
	rig.WantNoProcessIn(t, dir)
	rig.WantNoSessionIn(t, dir)
}
