//go:build linux

package cli

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestCLISnapshots(t *testing.T) {
	t.Parallel()
	c := rig.NewDaemonCLI(t)
	c.OK("create", "dev", "--memory", "256M", "--on-idle", "pause", "--label", "a=1")
	c.OK("exec", "dev", "--", "sh", "-c", "echo kept >/dev/shm/f")
	c.OK("pause", "dev")
	c.OK("snapshot", "create", "dev", "warm", "--with-memory")
	c.OK("fork", "dev", "twin", "--with-memory")
	c.OK("create", "child", "--from", "warm", "--label", "b=2")
	for _, s := range rig.CLIJSON[[]rig.CLISession](c, "ls", "--json") {
		if s.State != "paused" || s.Labels["a"] != "1" {
			t.Errorf("ls shows %+v", s)
		}
	}
	type snapshot struct {
		Name, Session string
		WithMemory    bool `json:"with_memory"`
	}
	if got := rig.CLIJSON[[]snapshot](c, "snapshot", "ls", "--json"); !slices.Equal(got, []snapshot{{"warm", "dev", true}}) {
		t.Errorf("snapshot ls shows %+v", got)
	}
	c.WantOutput("kept\n", "run", "--from", "warm", "--", "cat", "/dev/shm/f")
	c.OK("snapshot", "rm", "warm")
	c.WantOutput("kept\n", "exec", "child", "--", "cat", "/dev/shm/f")
	rig.Must(t, os.Remove(rig.SessionPath(c.Dir, "twin", "memory/ram")))
	if got := c.Run("exec", "twin", "--", "ls", "/dev/shm"); got.Status != 0 || got.Stdout != "" || !strings.Contains(got.Stderr, "without its saved memory") {
		t.Errorf("a session that has lost its memory gave %+v", got)
	}
}
