package mcpserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/linuxsignal"
)

const bashName = "bash"

func bashTool(spec host.Spec) *mcp.Tool {
	return &mcp.Tool{Name: bashName, Description: fmt.Sprintf(bashDescription, describeIdling(spec))}
}

const bashDescription = `Run a bash script in the virtual machine. Returns its stdout and stderr together, and then how it ended.

The shell reads the login profile, again whenever an installer has changed it. The working directory, variables, functions, aliases and umask carry over to the next script in the same shell; options such as set -e don't. There is no terminal and no input, so pass flags such as -y.

The call returns when the script exits. To leave a server or a long job running, start it in the background with its output in a file: "make >/tmp/make.log 2>&1 &". %s If the machine has restarted since the last result, the next one starts by saying so.

Output over 20 KB is cut to its start and end, and the result names a file that has the rest. Bytes that are not text are shown as \xNN.`

type bashArgs struct {
	Command string `json:"command" jsonschema:"The script, of one line or many."`
	Shell   string `json:"shell,omitempty" jsonschema:"A name such as build, to keep a separate directory and variables. A new name starts afresh. The default is main."`
	Timeout int    `json:"timeout_seconds,omitempty" jsonschema:"If the script is still running after this long, it is killed with all that it started. The default is 120, and the most is 3600."`
}

const defaultTimeout, maxTimeout = 120, 3600 // in seconds

func (s *server) bash(ctx context.Context, args bashArgs) (*mcp.CallToolResult, error) {
	if args.Timeout < 0 || args.Timeout > maxTimeout {
		return nil, fmt.Errorf("timeout_seconds is %d, and must be from 1 to %d; run a longer job in the background", args.Timeout, maxTimeout)
	}
	if strings.TrimSpace(args.Command) == "" {
		return nil, errors.New("the command is empty")
	}
	var output headTail
	cmd := s.session.Command(ctx, args.Command)
	cmd.Shell = cmp.Or(args.Shell, "main")
	cmd.ID, cmd.KillOnDetach = newCallID(), true
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	// Use a timer instead of Cmd.Timeout. In a guest with an older init, Cmd.Timeout would also kill
	// the servers that a finished script has left in the background.
	seconds := cmp.Or(args.Timeout, defaultTimeout)
	timer := time.AfterFunc(time.Duration(seconds)*time.Second, func() { _ = cmd.Kill() })
	err := cmd.Wait()
	killed := !timer.Stop()
	if cmd.Result == nil {
		if ctx.Err() != nil {
			_ = cmd.Kill() // an older init ignores KillOnDetach
		}
		return nil, err
	}

	outcome := describeOutcome(cmd.Result)
	if killed && cmd.Result.Outcome == host.Signaled {
		outcome = fmt.Sprintf("timed out after %d s, and was killed; raise timeout_seconds, or run it in the background", seconds)
	}
	result := textResult("%s%s%s[%s]", s.truncate(ctx, output.text()), resultNotes(cmd.Result), s.checkpointNotes(cmd), outcome)
	result.IsError = !cmd.Result.Success()
	return result, nil
}

func describeOutcome(r *host.Result) string {
	switch r.Outcome {
	case host.Signaled:
		return fmt.Sprintf("ended by signal %d (%s)", r.Signal, linuxsignal.Describe(r.Signal))
	case host.TimedOut:
		return "timed out, and was killed: the user has set a time limit on every command"
	case host.Interrupted:
		return r.String() + "; it may have done none, some or all of its work"
	default:
		return r.String()
	}
}

// resultNotes returns a line for each failure whose cause the script's output does not show.
func resultNotes(r *host.Result) (notes string) {
	if r.OOMKills > 0 && r.Outcome != host.OutOfMemory {
		notes += fmt.Sprintf("[%d of its processes were killed for lack of memory]\n", r.OOMKills)
	}
	notes += note(r.ShellWarning)
	if len(r.EgressDenied) > 0 {
		notes += fmt.Sprintf("[network access was refused; only the user can grant it, with --allow %s]\n", strings.Join(r.EgressDenied, " --allow "))
	}
	return notes
}
