//go:build linux

package test

import (
	"bufio"
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host"
)

func TestCLISaysThatAVMHadCrashed(t *testing.T) {
	t.Parallel()
	c := newSessionCLI(t)
	c.ok("create", "dev", "--memory", "128M")
	c.ok("wake", "dev")
	// As when the machine goes down, no host sees the VM end.
	vmm := holdProcess(t, cliJSON[cliSession](c, "info", "dev", "--json").VM.PID)
	c.stopDaemon(unix.SIGKILL)
	vmm.kill()
	if info := c.ok("info", "dev"); !strings.Contains(info, "crashed") || !strings.Contains(info, "asleep") {
		t.Errorf("after a crash, info says:\n%s", info)
	}
	if got := c.run("exec", "dev", "--", "true"); got.status != 0 || !strings.Contains(got.stderr, "dev had crashed") {
		t.Errorf("the next call gave %+v", got)
	}
	if got := cliJSON[struct{ Crash string }](c, "info", "dev", "--json"); got.Crash == "" {
		t.Error("the boot after the crash doesn't tell of it")
	}
	c.ok("exec", "dev", "--", "true")
	if c.ok("sleep", "dev"); strings.Contains(c.ok("info", "dev"), "crashed") {
		t.Error("a session that has slept in order is still said to have crashed")
	}
}

// A stand-in for systemctl tells the daemon that the machine is stopping. TestSlowUnitSeesAShutdown has the real one.
func TestCLIServeSleepsSessionsAtShutdown(t *testing.T) {
	t.Parallel()
	c := newSessionCLI(t)
	must(t, os.WriteFile(filepath.Join(c.home, "systemctl"), []byte("#!/bin/sh\necho stopping; exit 1\n"), 0o755))
	serve := c.command("serve")
	serve.Env = append(serve.Env, "INVOCATION_ID=1", "PATH="+c.home+":"+os.Getenv("PATH"))
	logs, _ := serve.StderrPipe()
	must(t, serve.Start())
	readUntil(t, logs, "msg=serving")
	c.ok("create", "dev", "--memory", "128M")
	c.ok("wake", "dev")
	vmm := holdProcess(t, cliJSON[cliSession](c, "info", "dev", "--json").VM.PID)
	must(t, serve.Process.Signal(unix.SIGTERM))
	if must(t, serve.Wait()); !vmm.exited() || strings.Contains(c.ok("info", "dev"), "crashed") {
		t.Error("the session was not put to sleep")
	}
}

func TestBootIsTriedAgainAfterAnEarlyPanic(t *testing.T) {
	t.Parallel()
	qemu, err := exec.LookPath(guestQEMU())
	must(t, err)
	wrapper := filepath.Join(t.TempDir(), "qemu")
	must(t, os.WriteFile(wrapper, fmt.Appendf(nil, `#!/bin/bash
[[ $* == *-append* ]] && mkdir "$0.tried" 2>/dev/null && set -- "${@/init=\/init/init=/missing}"
exec %q "$@"`, qemu), 0o755))
	s := createNamed(t, lastingHost(t, host.Config{VMM: "qemu", QEMU: wrapper}), "unlucky", host.Spec{Memory: leastMemory})
	expect(t, s, "echo booted", "booted\n")
	if logs, err := s.Logs(testContext(t)); bytes.Count(logs.Console, []byte("Kernel panic -")) == 0 {
		t.Errorf("the first boot did not panic (%v):\n%s", err, logs.Console)
	}
}

// A suspended host stops both its daemon and its guests' clocks.
func TestClockCatchesUpAfterTheHostWasSuspended(t *testing.T) {
	t.Parallel()
	const suspension = 6 * time.Second
	c := newSessionCLI(t, "WAXVM_VMM=qemu", "WAXVM_JAIL=off")
	c.ok("create", "dev", "--memory", "128M")
	c.ok("wake", "dev")
	pid, pidfd := c.daemon()
	defer unix.Close(pidfd)
	link := filepath.Join(scratch, "qmp.sock")
	must(t, os.Symlink(sessionPath(c.dir, "dev", "vm/qmp.sock"), link))
	defer os.Remove(link)
	qmp, err := net.Dial("unix", link)
	must(t, err)
	defer qmp.Close()
	replies, daemon := bufio.NewReader(qmp), holdProcess(t, pid)

	daemon.signal(unix.SIGSTOP)
	fmt.Fprint(qmp, `{"execute":"qmp_capabilities"}{"execute":"stop"}`)
	readUntil(t, replies, `"STOP"`)
	time.Sleep(suspension)
	fmt.Fprint(qmp, `{"execute":"cont"}`)
	readUntil(t, replies, `"RESUME"`)
	daemon.signal(unix.SIGCONT)

	pollUntil(t, "the guest's clock is right", func() bool {
		var seconds int64
		before := time.Now()
		_, err := fmt.Sscan(c.ok("exec", "dev", "--", "date", "+%s"), &seconds)
		return err == nil && seconds >= before.Unix()-1 && time.Since(before) < suspension/2
	})
}

func guestQEMU() string {
	if runtime.GOARCH == "arm64" {
		return "qemu-system-aarch64"
	}
	return "qemu-system-x86_64"
}
