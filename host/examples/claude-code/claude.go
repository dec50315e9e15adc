//go:build linux

package main

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

// maxLine is the longest line that Claude Code may print. A line can hold a whole image or PDF.
const maxLine = 128 << 20

// The VM is the sandbox, and nobody is there to answer a prompt, so Claude Code may use every tool.
var baseArgs = []string{
	"--print", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json", "--permission-mode", "bypassPermissions",
}

// The session's own variables override these.
var baseEnv = []string{
	"DISABLE_AUTOUPDATER=1",                      // the tool disk is read-only
	"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1", // only the API needs to be allowed
	"CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS=1",    // say when all work has stopped, including that of subagents
	"CLAUDE_CODE_EAGER_FLUSH=1",                  // save the conversation before each result, since a sleep may follow at once
}

// A claude is a Claude Code process in stream-json mode. Anthropic's Agent SDK declares the messages, in its sdk.d.ts.
type claude struct {
	lines chan []byte // its output; closed when it has exited
	exit  error       // how it ended; set before lines is closed
	busy  bool

	process *os.Process
	stdin   *json.Encoder
	written chan struct{} // closed when all that was sent so far has been written
}

// startClaude starts Claude Code. With resume, it continues the latest conversation of the working directory, if there is one.
func startClaude(program string, args []string, resume bool) (*claude, error) {
	cmd := exec.Command(program, baseArgs...)
	if resume {
		cmd.Args = append(cmd.Args, "--continue")
	}
	cmd.Args = append(cmd.Args, args...)
	cmd.Env = slices.Concat(baseEnv, os.Environ())
	// Claude Code must end with the adapter. At the end of its input it would go on working,
	// and on SIGTERM it would kill the servers that earlier turns started.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	output, stdout := io.Pipe()
	cmd.Stdout, cmd.Stderr = stdout, os.Stderr
	cmd.WaitDelay = 5 * time.Second // in case a child has inherited its stdout
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start Claude Code: %w; it needs an image with glibc, such as stock:dev", err)
	}

	c := &claude{lines: make(chan []byte), process: cmd.Process, stdin: json.NewEncoder(stdin), written: make(chan struct{})}
	close(c.written)
	go func() {
		_ = cmd.Wait() // ProcessState says the same
		stdout.CloseWithError(fmt.Errorf("%v", cmd.ProcessState))
	}()
	go c.read(output)
	return c, nil
}

// read passes on the lines of output, which ends in an error that says how the process ended.
func (c *claude) read(output *io.PipeReader) {
	scanner := bufio.NewScanner(output)
	scanner.Buffer(nil, maxLine)
	started := false
	for scanner.Scan() {
		started = true
		c.lines <- slices.Clone(scanner.Bytes())
	}
	c.kill() // it is still running if a line was too long
	output.Close()
	cure := "the next message starts it again"
	if !started && os.Geteuid() == 0 {
		cure = "if it refuses to run as root, name another user in waxvm update --harness-user, and put the session to sleep"
	}
	c.exit = fmt.Errorf("the Claude Code process ended (%w); %s", scanner.Err(), cure)
	close(c.lines)
}

func (c *claude) kill() { _ = c.process.Kill() } // it fails only if the process has ended

type object = map[string]any

// send writes a line after all earlier ones. It does not wait, because Claude Code reads nothing while it starts,
// or while its own output is unread.
func (c *claude) send(line object) {
	earlier, written := c.written, make(chan struct{})
	c.written = written
	go func() {
		defer close(written)
		<-earlier
		_ = c.stdin.Encode(line) // it fails only if the process has ended, which read reports
	}()
}

// ask sends a message for the model to answer, and returns the UUID by which Claude Code reports its progress.
func (c *claude) ask(text string) string {
	var b [16]byte
	rand.Read(b[:])
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80 // the bits of a random UUID
	uuid := fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
	c.send(object{"type": "user", "uuid": uuid, "message": object{"role": "user", "content": text}})
	return uuid
}

// note adds a message to the conversation, and asks for no answer.
func (c *claude) note(text string) {
	c.send(object{"type": "user", "shouldQuery": false, "message": object{"role": "user", "content": text}})
}

// interrupt stops the work in progress, and withdraws the messages that wait. Background commands keep running.
func (c *claude) interrupt() {
	c.send(object{"type": "control_request", "request_id": rand.Text(), "request": object{"subtype": "interrupt", "cancel_queued": true}})
}

// decline answers a question from Claude Code, which would otherwise wait forever.
func (c *claude) decline(id string) {
	c.send(object{"type": "control_response", "response": object{"subtype": "error", "request_id": id, "error": "nobody is here to answer"}})
}

// An event is a line of Claude Code's output. Each type of line has only some of these fields.
type event struct {
	Type, Subtype string
	Capabilities  []string // init
	State         string   // session_state_changed and command_lifecycle
	CommandUUID   string   `json:"command_uuid"` // command_lifecycle
	RequestID     string   `json:"request_id"`   // control_request
	Content       string   // informational

	// assistant and user
	Message         struct{ Content []block }
	ParentToolUseID string `json:"parent_tool_use_id"` // set in a subagent's lines

	// api_retry; an assistant line also has Error if its text is only an error message
	Error      string
	Attempt    int
	MaxRetries int `json:"max_retries"`

	// result
	IsError        bool `json:"is_error"`
	Errors         []string
	Result         string
	StopReason     string `json:"stop_reason"`
	TerminalReason string `json:"terminal_reason"`
}

// A block is a part of a message: text, a tool call or a tool's result.
type block struct {
	Type, Text, Name string
	Input            object
	IsError          bool `json:"is_error"`
	Content          any
}

// failure returns why a result is a failure, or nothing. An error from the API has the subtype "success".
func (e event) failure() string {
	switch {
	case strings.HasPrefix(e.TerminalReason, "aborted_"):
		return "" // an interrupt, which waxvm reports itself
	case e.IsError:
		return cmp.Or(strings.Join(e.Errors, "; "), e.Result, e.Subtype, "Claude Code reported an error")
	case e.StopReason == "refusal":
		return "the model refused to go on"
	}
	return ""
}
