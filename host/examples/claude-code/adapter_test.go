//go:build linux

package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// The test's program is also the adapter and the fake Claude Code, under those programs' names.
func TestMain(m *testing.M) {
	switch filepath.Base(os.Args[0]) {
	case "harness":
		main()
	case "claude":
		relay()
	default:
		m.Run()
	}
}

// relay is the fake Claude Code. It gives its arguments and its streams to the test, and exits when the test hangs up.
// Like the real program, it keeps running at the end of its input.
func relay() {
	conn, err := net.Dial("tcp", os.Getenv("TEST_ADDRESS"))
	if err != nil {
		panic(err)
	}
	fmt.Fprintln(conn, strings.Join(os.Args[1:], " "))
	go func() { _, _ = io.Copy(conn, os.Stdin) }()
	_, _ = io.Copy(os.Stdout, conn)
	os.Exit(3)
}

// A stage is a running adapter. The test plays waxvm on one side of it, and Claude Code on the other.
type stage struct {
	t        *testing.T
	adapter  *exec.Cmd
	stdin    io.Writer
	output   *bufio.Reader // the adapter's stdout and stderr
	listener *net.TCPListener

	claude net.Conn
	heard  *bufio.Reader
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func deadline() time.Time { return time.Now().Add(2 * time.Minute) }

func start(t *testing.T, args ...string) *stage {
	dir := t.TempDir()
	self, err := os.Executable()
	must(t, err)
	program, err := os.ReadFile(self)
	must(t, err)
	must(t, os.WriteFile(dir+"/harness", program, 0o755))
	must(t, os.Symlink("harness", dir+"/claude"))

	s := &stage{t: t, adapter: exec.CommandContext(t.Context(), dir+"/harness", args...)}
	s.listener, err = net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	output, writer, err := os.Pipe()
	must(t, err)
	defer writer.Close()
	must(t, s.listener.SetDeadline(deadline()))
	must(t, output.SetDeadline(deadline()))
	s.output, s.adapter.Stdout, s.adapter.Stderr = bufio.NewReader(output), writer, writer
	s.adapter.Env = []string{"TEST_ADDRESS=" + s.listener.Addr().String()}
	s.stdin, err = s.adapter.StdinPipe()
	must(t, err)
	must(t, s.adapter.Start())
	t.Cleanup(func() {
		_ = s.adapter.Wait() // the test's context has killed it
		s.listener.Close()
		output.Close()
	})
	return s
}

// startTurn starts an adapter and its turn "1", and returns the UUID of that turn's message.
func startTurn(t *testing.T, args ...string) (*stage, string) {
	s := start(t, append(args, "--session-mode", "new")...)
	s.send("", "1", "hello")
	s.accept()
	return s, s.begin("hello")
}

func (s *stage) send(kind, id, text string) {
	must(s.t, json.NewEncoder(s.stdin).Encode(message{kind, id, text}))
}

// accept waits for the adapter to start Claude Code, and returns the arguments beyond the usual ones.
func (s *stage) accept() string {
	conn, err := s.listener.Accept()
	must(s.t, err)
	s.t.Cleanup(func() { conn.Close() })
	must(s.t, conn.SetDeadline(deadline()))
	s.claude, s.heard = conn, bufio.NewReader(conn)
	args, err := s.heard.ReadString('\n')
	must(s.t, err)
	return strings.TrimSpace(strings.TrimPrefix(args, strings.Join(baseArgs, " ")))
}

// hear checks that the next line for Claude Code contains each part, and returns its UUID.
func (s *stage) hear(parts ...string) string {
	s.t.Helper()
	line, err := s.heard.ReadString('\n')
	must(s.t, err)
	if slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
		s.t.Fatalf("Claude Code got %.200s, want %.200q", line, parts)
	}
	var fields struct{ UUID string }
	must(s.t, json.Unmarshal([]byte(line), &fields))
	return fields.UUID
}

// say prints lines as Claude Code.
func (s *stage) say(lines ...string) {
	_, err := fmt.Fprintln(s.claude, strings.Join(lines, "\n"))
	must(s.t, err)
}

// begin takes a message as Claude Code does, and returns its UUID.
func (s *stage) begin(text string) string {
	s.t.Helper()
	uuid := s.hear(`"content":"` + text + `"`)
	s.say(lifecycle(uuid, "queued"), running, lifecycle(uuid, "started"), initialized)
	return uuid
}

// want checks the adapter's next lines of output.
func (s *stage) want(lines ...string) {
	s.t.Helper()
	for _, want := range lines {
		if got, err := s.output.ReadString('\n'); got != want+"\n" {
			s.t.Fatalf("the adapter printed %.300q (%v), want %.300q", got, err, want)
		}
	}
}

// wantNextTurn checks that the adapter has printed nothing more, and that the same Claude Code takes another turn.
func (s *stage) wantNextTurn() {
	s.t.Helper()
	s.send("", "next", "again")
	s.say(text("Yes."), success, lifecycle(s.begin("again"), "completed"), idle)
	s.want("Yes.", done("next"))
}

// These lines have the shapes and the order that Claude Code 2.1.358 gives them.
const (
	running     = `{"type":"system","subtype":"session_state_changed","state":"running"}`
	idle        = `{"type":"system","subtype":"session_state_changed","state":"idle"}`
	initialized = `{"type":"system","subtype":"init","capabilities":["msg_lifecycle_v1"]}`
	success     = `{"type":"result","subtype":"success","is_error":false,"result":"Yes.","stop_reason":"end_turn"}`
	aborted     = `{"type":"result","subtype":"error_during_execution","is_error":true,"errors":["x"],"terminal_reason":"aborted_tools"}`
)

func lifecycle(uuid, state string) string {
	return fmt.Sprintf(`{"type":"command_lifecycle","command_uuid":%q,"state":%q}`, uuid, state)
}

func text(words string) string {
	return fmt.Sprintf(`{"type":"assistant","parent_tool_use_id":null,"message":{"content":[{"type":"text","text":%q}]}}`, words)
}

func done(id string) string { return fmt.Sprintf(`{"id":%q,"type":"done"}`, id) }

func failed(id, why string) string { return fmt.Sprintf(`{"error":%q,"id":%q,"type":"done"}`, why, id) }

func TestOutputForPeople(t *testing.T) {
	s, uuid := startTurn(t)
	s.say(text("Two\nlines."), text(done("1")),
		`{"type":"assistant","message":{"content":[{"type":"thinking"},{"type":"tool_use","name":"Bash","input":{"description":"x","command":"cd a\n  make"}}]}}`,
		`{"type":"user","message":{"content":[{"type":"tool_result","is_error":true,"content":"Exit code 2\n`+strings.Repeat("é", 500)+`"}]}}`,
		`{"type":"user","message":{"content":[{"type":"tool_result","content":[{"type":"text","text":"fine"}]},{"type":"text","text":"hidden"}]}}`,
		`{"type":"user","message":{"content":"hidden"}}`,
		`{"type":"assistant","parent_tool_use_id":"a","message":{"content":[{"type":"text","text":"hidden"},{"type":"tool_use","name":"Read","input":{"file_path":"/a"}}]}}`,
		`{"type":"system","subtype":"api_retry","attempt":1,"max_retries":10,"error":"overloaded"}`,
		`{"type":"novel","message":7,"state":{}}`, "not JSON",
		success, lifecycle(uuid, "completed"), idle)
	s.want("Two", "lines.", " "+done("1"), "* Bash cd a make", "  ! failed: Exit code 2 "+strings.Repeat("é", 180)+"…", "  * Read /a",
		"The API request failed (overloaded). Retry 1 of 10.", "not JSON", done("1"))
	s.wantNextTurn()
}

func TestOutputAsJSON(t *testing.T) {
	s, uuid := startTurn(t, "--json")
	rest := []string{text("Yes."), success, lifecycle(uuid, "completed"), idle}
	s.say(rest...)
	s.want(lifecycle(uuid, "queued"), running, lifecycle(uuid, "started"), initialized)
	s.want(append(rest, done("1"))...)
}

func TestArguments(t *testing.T) {
	for args, want := range map[string]string{
		"--session-mode new":                           "",
		"--session-mode resume":                        "--continue",
		"--json --model sonnet --session-mode resume":  "--continue --model sonnet",
		"--allowed-tools Read Edit --session-mode new": "--allowed-tools Read Edit",
	} {
		s := start(t, strings.Fields(args)...)
		s.send("", "1", "hello")
		if got := s.accept(); got != want {
			t.Errorf("with %q, Claude Code got %q, want %q", args, got, want)
		}
	}
	for _, args := range []string{"", "--json", "--session-mode", "--session-mode old"} {
		start(t, strings.Fields(args)...).want("harness: the arguments must end with --session-mode new or resume; name this program in waxvm create --harness")
	}
}

func TestInputThatSharesTheResult(t *testing.T) {
	s, uuid := startTurn(t)
	s.send("input", "1", "more")
	input := s.hear(`"content":"more"`)
	s.say(lifecycle(input, "queued"), lifecycle(input, "started"), text("Both."), lifecycle(input, "completed"), success, lifecycle(uuid, "completed"), idle)
	s.want("> more", "Both.", done("1"))
	s.wantNextTurn()
}

// Claude Code can fall idle before it has read input that is on its way.
func TestInputWithItsOwnResult(t *testing.T) {
	s, uuid := startTurn(t)
	s.send("input", "1", "more")
	input := s.hear(`"content":"more"`)
	s.say(text("First."), success, lifecycle(uuid, "completed"), idle)
	s.say(lifecycle(input, "queued"), running, lifecycle(input, "started"), text("Second."), success, lifecycle(input, "completed"), idle)
	s.want("First.", "> more", "Second.", done("1"))
}

func TestInputAfterTheTurn(t *testing.T) {
	s, uuid := startTurn(t)
	s.say(success, lifecycle(uuid, "completed"), idle)
	s.want(done("1"))
	s.send("input", "1", "late")
	s.hear(`"content":"late"`, `"shouldQuery":false`)
	s.say(running, success, idle)
	s.wantNextTurn()
}

func TestTurnWaitsForSubagents(t *testing.T) {
	s, uuid := startTurn(t)
	s.say(success, lifecycle(uuid, "completed"), text("The subagent has finished."), success, idle)
	s.want("The subagent has finished.", done("1"))
}

func TestInterrupt(t *testing.T) {
	s, uuid := startTurn(t)
	must(t, s.adapter.Process.Signal(os.Interrupt))
	s.hear(`"type":"control_request"`, `"subtype":"interrupt"`, `"cancel_queued":true`)
	s.send("input", "1", "late")
	s.hear(`"content":"late"`, `"shouldQuery":false`)
	s.say(aborted, lifecycle(uuid, "cancelled"), idle)
	s.want(done("1"))
	s.wantNextTurn()
}

func TestInterruptBetweenTurns(t *testing.T) {
	stdin, feed, err := os.Pipe()
	must(t, err)
	defer stdin.Close()
	original := os.Stdin
	os.Stdin = stdin
	defer func() { os.Stdin = original }()
	interrupts := make(chan os.Signal)
	go func() {
		interrupts <- os.Interrupt
		feed.Close()
	}()
	must(t, new(adapter).serve(interrupts))
}

func TestFailedTurnKeepsClaude(t *testing.T) {
	s, uuid := startTurn(t)
	for fields, why := range map[string]string{
		`"subtype":"success","is_error":true,"result":"API Error: 400 no"`: "API Error: 400 no",
		`"subtype":"error_max_turns","is_error":true,"errors":["a","b"]`:   "a; b",
		`"subtype":"error_max_budget_usd","is_error":true,"errors":[]`:     "error_max_budget_usd",
		`"subtype":"success","is_error":false,"stop_reason":"refusal"`:     "the model refused to go on",
		`"is_error":true,"result":"` + strings.Repeat("x", 100<<10) + `"`:  strings.Repeat("x", maxError) + "…",
	} {
		s.say(`{"type":"assistant","error":"unknown","message":{"content":[{"type":"text","text":"said twice"}]}}`,
			`{"type":"result",`+fields+`}`, lifecycle(uuid, "cancelled"), idle)
		s.want(failed("1", why))
		s.wantNextTurn()
		s.send("", "1", "hello")
		uuid = s.begin("hello")
	}
}

func TestClaudeExits(t *testing.T) {
	s, _ := startTurn(t)
	s.claude.Close()
	s.want(failed("1", "the Claude Code process ended (exit status 3); the next message starts it again"))
	s.send("", "2", "hello")
	if got := s.accept(); got != "--continue" {
		t.Errorf("the next Claude Code got %q", got)
	}
	s.say(success, lifecycle(s.begin("hello"), "completed"), idle)
	s.want(done("2"))
}

func TestClaudeExitsAtOnce(t *testing.T) {
	s := start(t, "--session-mode", "new")
	s.send("", "1", "hello")
	s.accept()
	s.claude.Close()
	got, _ := s.output.ReadString('\n')
	if !strings.Contains(got, "exit status 3") || strings.Contains(got, "--harness-user") != (os.Geteuid() == 0) {
		t.Errorf("as user %d, the adapter printed %q", os.Geteuid(), got)
	}
}

func TestClaudeIsMissing(t *testing.T) {
	s := start(t, "--session-mode", "new")
	program := filepath.Join(filepath.Dir(s.adapter.Path), "claude")
	must(t, os.Remove(program))
	s.send("", "1", "hello")
	if got, _ := s.output.ReadString('\n'); !strings.HasPrefix(got, `{"error":"start Claude Code: `) || !strings.Contains(got, "no such file") {
		t.Errorf("the adapter printed %q", got)
	}
}

func TestClaudeIsTooOld(t *testing.T) {
	s := start(t, "--session-mode", "new")
	s.send("", "1", "hello")
	s.accept()
	s.say(`{"type":"system","subtype":"init"}`)
	s.want(failed("1", "this version of Claude Code doesn't say when it has finished a message; run build-disk with its default version"))
}

func TestQuestionIsDeclined(t *testing.T) {
	s, _ := startTurn(t)
	s.say(`{"type":"control_request","request_id":"r7","request":{"subtype":"can_use_tool"}}`)
	s.hear(`"type":"control_response"`, `"request_id":"r7"`, `"subtype":"error"`)
}

// The messages are more than the pipes and the socket can hold, and the test reads none until it has seen the output.
func TestOutputFlowsWhileInputWaits(t *testing.T) {
	s, _ := startTurn(t)
	for i := range 16 {
		s.send("input", "1", fmt.Sprint(i, strings.Repeat("x", 1<<20)))
	}
	s.say(text("Still here."))
	s.want("Still here.")
	for i := range 16 {
		s.hear(fmt.Sprintf(`"content":"%dx`, i))
	}
}

func TestClaudeEndsWithTheAdapter(t *testing.T) {
	s, _ := startTurn(t)
	must(t, s.adapter.Process.Signal(syscall.SIGKILL))
	if _, err := s.heard.ReadByte(); os.IsTimeout(err) || err == nil {
		t.Errorf("Claude Code lives on (%v)", err)
	}
}
