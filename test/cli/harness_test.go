//go:build linux

package cli

import (
	"io"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestHarnessAndServiceCommands(t *testing.T) {
	t.Parallel()
	const harness = `echo "I am $USER in $PWD, with $A$B"; while read -r line; do echo "$line"; done`
	c := rig.NewDaemonCLI(t)
	c.OK("create", "box", "-e", "A=1", "-e", "GONE=1", "-u", "agent", "-w", "/work",
		"--harness", "sh", "--harness-arg", "-c", "--harness-arg", harness, "--harness-env", "B=2", "--harness-user", "nobody", "--harness-dir", "/h")
	c.OK("update", "box", "-e", "A=3", "--remove-env", "GONE")
	follower := c.Start(c.Command("logs", "box", "-f"))
	c.WantOutput("agent /work 3\n", "exec", "box", "--", "sh", "-c", "echo $USER $PWD $A $B $GONE")
	rig.ReadUntil(t, follower.Out, "harness: I am nobody in /h, with 32\n")

	sender := c.Start(c.Command("send", "box", "--id", "m1", "hello"))
	sender.AwaitLine(`{"id":"m1","text":"hello"}`)
	attached := c.Start(c.Command("attach", "-i", "box", "m1"))
	rig.Must(t, rig.ErrOf(io.WriteString(attached.In, "more\n")))
	sender.AwaitLine(`{"type":"input","id":"m1","text":"more"}`)
	c.WantOutput("", "interrupt", "box", "m1", "--grace", "1h")
	sender.Finish().WantFailure(t, 125, "stopped on request")
	if got := attached.Finish(); got.Status != 125 {
		t.Errorf("attach gave %+v", got)
	}

	c.Run("exec", "box", "--restart", "--", "true").WantFailure(t, 125, "need --service")
	c.OK("exec", "box", "--service", "web", "--restart", "--port", "80", "--", "sh", "-c", "echo no config >&2; exit 7")
	for range 2 {
		rig.ReadUntil(t, follower.Out, "service web: no config\n")
	}
	c.OK("sleep", "box")
	for _, command := range []string{"info", "logs"} {
		if got := c.OK(command, "box"); !strings.Contains(got, "the service web has failed") || !strings.Contains(got, "| no config") {
			t.Errorf("%s printed %q", command, got)
		}
	}
	c.OK("rm", "box")
	if got := follower.Finish(); got.Status != 125 || !strings.Contains(got.Stderr, "no such session") {
		t.Errorf("once the session was removed, logs -f gave %+v", got)
	}
}
