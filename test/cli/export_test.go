//go:build linux

package cli

import (
	"bytes"
	"errors"
	"fmt"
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
