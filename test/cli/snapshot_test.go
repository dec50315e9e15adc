//go:build linux

package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestCLIExportObeysASignalWhileItsReaderStalls(t *testing.T) {
	t.Parallel()
	c := rig.NewDaemonCLI(t)
	c.OK("create", "dev")
	p := c.Start(c.Command("export", "dev", "-"))
	rig.WantNext(t, p.Out, "waxvm")
	process := rig.OpenProcess(t, p.Process.Pid)
	rig.PollUntil(t, "it is stuck writing", func() bool {
		waits, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/syscall", process.PID))
		return slices.ContainsFunc(waits, func(path string) bool {
			call, _ := os.ReadFile(path)
			return strings.HasPrefix(string(call), fmt.Sprint(unix.SYS_WRITE, " 0x1 "))
		})
	})
	process.Signal(unix.SIGTERM)
	rig.PollUntil(t, "it exits", process.Exited)
	if got := p.Finish().Status; got != 128+int(unix.SIGTERM) {
		t.Errorf("it exited %d", got)
	}
}

func TestCLIMovesASession(t *testing.T) {
	t.Parallel()
	from, to, file := rig.NewDaemonCLI(t), rig.NewDaemonCLI(t), filepath.Join(t.TempDir(), "dev.waxvm")
	once := []string{"--id", "once", "--", "sh", "-c", "echo ran | tee -a /root/log"}
	from.OK("create", "dev", "--memory", "128M")
	from.WantOutput("ran\n", append([]string{"exec", "dev"}, once...)...)
	from.Run("export", "dev", file).WantFailure(t, 125, "put it to sleep first")
	if left, _ := os.ReadDir(filepath.Dir(file)); len(left) > 0 {
		t.Errorf("a failed export has left %v", left)
	}
	from.OK("sleep", "dev")
	link := filepath.Join(t.TempDir(), "link")
	rig.Must(t, errors.Join(os.WriteFile(file, []byte("an older export"), 0o600), os.Symlink(file, link)))
	from.OK("export", "dev", link, "--without-images")
	log := filepath.Join(t.TempDir(), "log")
	output := from.Command("export", "dev", log, "--without-images")
	output.Path, output.Args = "/bin/sh", append([]string{"sh", "-c", `echo kept >"$0" && "$@" >>"$0"`, log, output.Path}, output.Args[1:]...)
	from.Start(output).Finish().Want(t, rig.CLIResult{})
	if got, err := os.ReadFile(log); !bytes.HasPrefix(got, []byte("kept\nwaxvm")) {
		t.Errorf("an export to its own stdout left %.40q (%v)", got, err)
	}
	to.OK("import", "moved", file)
	to.WantOutput("ran\n", append([]string{"exec", "moved"}, once...)...)
	to.WantOutput("ran\nmoved\n", "exec", "moved", "--", "sh", "-c", "cat /root/log; uname -n")
}

func TestCLIRmLeavesNoTrace(t *testing.T) {
	t.Parallel()
	const mark = "only-this-session-has-this"
	c := rig.NewDaemonCLI(t)
	secret := filepath.Join(t.TempDir(), "secret")
	rig.Must(t, os.WriteFile(secret, []byte(mark), 0o600))
	c.OK("create", "doomed", "--memory", "128M", "--label", "note="+mark, "--allow", rig.APIHost, "--secret", "name=KEY,host="+rig.APIHost+",from-file="+secret)
	c.OK("snapshot", "create", "doomed", "copy")
	c.Run("exec", "doomed", "--id", mark, "--", "sh", "-c", "echo "+mark+" | tee /root/f /dev/shm/f; getent hosts "+mark+".example.com")
	c.OK("pause", "doomed")
	if got := c.Run("rm", "doomed"); got.Status != 0 || !strings.Contains(got.Stderr, "waxvm snapshot rm copy") {
		t.Errorf("rm gave %+v, want it to name the snapshot", got)
	}
	c.OK("snapshot", "rm", "copy")
	rig.Must(t, filepath.WalkDir(c.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || entry.Name() == "spare" {
			return err
		}
		if filepath.Dir(path) != c.Dir && !rig.IsShared(path) && !strings.Contains(path, "/gateway/") {
			t.Fatalf("%s is left", path)
		}
		data, err := os.ReadFile(path)
		if bytes.Contains(data, []byte(mark)) {
			t.Errorf("%s has some of the session", path)
		}
		return err
	}))
}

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
