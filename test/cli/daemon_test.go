//go:build linux

package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestCLIStartsOneDaemon(t *testing.T) {
	c := rig.NewDaemonCLI(t)
	// This pipe reaches EOF only if the daemon has inherited no descriptor from the command that started it.
	ended, inherited, err := os.Pipe()
	rig.Must(t, err)
	defer ended.Close()
	var racers []*rig.CLIProcess
	for i := range 8 {
		cmd := c.Command("create", fmt.Sprint("s", i), "--disk", "256M")
		cmd.Dir, cmd.ExtraFiles = c.Home, []*os.File{inherited, inherited, inherited}
		cmd.Env = append(cmd.Env, "WAXVM_DIR="+filepath.Base(c.Dir))
		racers = append(racers, c.Start(cmd))
	}
	inherited.Close()
	// The daemon exits a second after its last client, so this client connects as soon as it can.
	socket := filepath.Join(c.Dir, "waxvm.sock")
	var client *host.Host
	rig.PollUntil(t, "a daemon listens", func() bool {
		client, err = host.Connect(socket)
		return err == nil
	})
	defer client.Close()
	rig.Load(t, client)
	for _, p := range racers {
		p.Finish().Want(t, rig.CLIResult{})
	}
	if all, err := client.List(rig.Context(t)); len(all) != len(racers) {
		t.Errorf("there are %d sessions (%v)", len(all), err)
	}
	_ = ended.SetReadDeadline(time.Now().Add(rig.Timeout))
	if _, err := io.ReadAll(ended); err != nil {
		t.Errorf("the daemon holds its starter's pipe: %v", err)
	}
	pid, pidfd := c.Daemon()
	defer unix.Close(pidfd)
	if dir, err := os.Readlink(fmt.Sprintf("/proc/%d/cwd", pid)); dir != "/" {
		t.Errorf("the daemon works in %q (%v)", dir, err)
	}
	if info, err := os.Stat(socket); err != nil || info.Mode() != fs.ModeSocket|0o600 {
		t.Errorf("the socket is %v (%v)", info, err)
	}
	c.Run("serve").WantFailure(t, 125, fmt.Sprintf("served already, by process %d", pid))

	client.Close()
	c.AwaitExits([]int{pidfd})
	if log, err := os.ReadFile(filepath.Join(c.Dir, "serve.log")); strings.Count(string(log), "msg=serving") != 1 {
		t.Errorf("want one daemon in the log (%v):\n%s", err, log)
	}
	if _, err := os.Stat(socket); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the socket is left (%v)", err)
	}
}

func TestCLISaysWhyTheDaemonFailed(t *testing.T) {
	rig.NewDaemonCLI(t, "WAXVM_ASSETS=nosuch").Run("ls").WantFailure(t, 125, "/nosuch/vmlinux is missing")

	c := rig.NewDaemonCLI(t)
	h, err := host.Open(host.Config{Dir: c.Dir, Assets: rig.AssetsDir})
	rig.Must(t, err)
	defer h.Close()
	c.Run("ls").WantFailure(t, 125, "in use by another host")
}

func TestCLIServeTakesABootTimeout(t *testing.T) {
	c := rig.NewDaemonCLI(t, "WAXVM_VMM=qemu", "WAXVM_QEMU="+fakeVMM(t, "exec sleep 1000"), "WAXVM_BLANKS=off")
	defer c.StartServe("--boot-timeout", "123ms")(syscall.SIGTERM)
	c.OK("create", "mute")
	c.Run("wake", "mute").WantFailure(t, 125, "123ms")
}

func TestCLIRefusesADaemonWithoutTheRequiredJail(t *testing.T) {
	t.Parallel()
	c := rig.NewDaemonCLI(t, "WAXVM_JAIL=off")
	defer c.StartServe()(syscall.SIGTERM)
	c.OK("create", "dev", "--memory", "128M")
	defer c.OK("rm", "dev")
	for _, args := range []string{"exec dev echo asleep", "exec dev echo awake", "mcp dev"} {
		cmd := c.Command(strings.Fields(args)...)
		cmd.Env = append(cmd.Env, "WAXVM_JAIL=required")
		c.Start(cmd).Finish().WantFailure(t, 125, "without a jail")
	}
}
