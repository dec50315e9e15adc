package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
)

const (
	bashTimeout = 10 * time.Minute
	maxOutput   = 32 << 10
)

var bashTool = anthropic.ToolParam{
	Name: "bash",
	Description: anthropic.String(fmt.Sprintf(
		"Runs a command in a new bash, with no input, for up to %v. Returns the last %d bytes of its output.", bashTimeout, maxOutput)),
	InputSchema: anthropic.ToolInputSchemaParam{
		Properties: json.RawMessage(`{"command": {"type": "string"}}`),
		Required:   []string{"command"},
	},
}

// bash runs a tool call, and returns its output.
func bash(ctx context.Context, input json.RawMessage) (string, error) {
	var call struct{ Command string }
	if json.Unmarshal(input, &call) != nil || call.Command == "" {
		return "", errors.New("the call has no command")
	}
	fmt.Println("$", call.Command)

	// The output goes to a file. With a pipe, the call could not end while a background job still held it open.
	file, err := os.CreateTemp("", "harness-")
	if err != nil {
		return "", err
	}
	defer os.Remove(file.Name())
	defer file.Close()

	ctx, cancel := context.WithTimeout(ctx, bashTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "bash", "-c", call.Command)
	cmd.Stdout, cmd.Stderr = file, file
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	failure := cmd.Run()
	syscall.Sync() // the transcript must not record writes that a crash could undo

	size, _ := file.Seek(0, io.SeekEnd)
	output, err := io.ReadAll(io.NewSectionReader(file, max(0, size-maxOutput), maxOutput))
	return cmp.Or(string(output), "(no output)"), cmp.Or(ctx.Err(), failure, err)
}
