//go:build linux

package cli

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestCLISaysThatAVMHadCrashed(t *testing.T) {
	t.Parallel()
	c := rig.NewDaemonCLI(t)
	c.OK("create", "dev", "--memory", "128M")
	c.OK("wake", "dev")
	// As when the machine goes down, no host sees the VM end.
	vmm := rig.OpenProcess(t, rig.CLIJSON[rig.CLISession](c, "info", "dev", "--json").VM.PID)
	c.StopDaemon(unix.SIGKILL)
	vmm.Kill()
	if info := c.OK("info", "dev"); !strings.Contains(info, "crashed") || !strings.Contains(info, "asleep") {
		t.Errorf("after a crash, info says:\n%s", info)
	}
	if got := c.Run("exec", "dev", "--", "true"); got.Status != 0 || !strings.Contains(got.Stderr, "dev had crashed") {
		t.Errorf("the next call gave %+v", got)
	}
	if got := rig.CLIJSON[struct{ Crash string }](c, "info", "dev", "--json"); got.Crash == "" {
		t.Error("the boot after the crash doesn't tell of it")
	}
	c.OK("exec", "dev", "--", "true")
	c.OK("sleep", "dev")
	if strings.Contains(c.OK("info", "dev"), "crashed") {
		t.Error("a session that has slept in order is still said to have crashed")
	}
}

// A stand-in for systemctl tells the daemon that the machine is stopping. TestSlowUnitSeesAShutdown has the real one.
func TestCLIServeSleepsSessionsAtShutdown(t *testing.T) {
	t.Parallel()
	c := rig.NewDaemonCLI(t)
	rig.Must(t, os.WriteFile(filepath.Join(c.Home, "systemctl"), []byte("#!/bin/sh\necho stopping; exit 1\n"), 0o755))
	serve := c.Command("serve")
	serve.Env = append(serve.Env, "INVOCATION_ID=1", "PATH="+c.Home+":"+os.Getenv("PATH"))
	logs, _ := serve.StderrPipe()
	rig.Must(t, serve.Start())
	rig.ReadUntil(t, logs, "msg=serving")
	c.OK("create", "dev", "--memory", "128M")
	c.OK("wake", "dev")
	vmm := rig.OpenProcess(t, rig.CLIJSON[rig.CLISession](c, "info", "dev", "--json").VM.PID)
	rig.Must(t, serve.Process.Signal(unix.SIGTERM))
	rig.Must(t, serve.Wait())
	if !vmm.Exited() || strings.Contains(c.OK("info", "dev"), "crashed") {
		t.Error("the session was not put to sleep")
	}
}

// Suspending the machine stops the daemon and the guests' clocks. The test imitates that with SIGSTOP and QMP.
func TestClockCatchesUpAfterTheHostWasSuspended(t *testing.T) {
	t.Parallel()
	const suspension = 6 * time.Second
	c := rig.NewDaemonCLI(t, "WAXVM_VMM=qemu", "WAXVM_JAIL=off")
	c.OK("create", "dev", "--memory", "128M")
	c.OK("wake", "dev")
	pid, pidfd := c.Daemon()
	defer unix.Close(pidfd)
	link := filepath.Join(rig.TempDir, "qmp.sock")
	rig.Must(t, os.Symlink(rig.SessionPath(c.Dir, "dev", "vm/qmp.sock"), link))
	defer os.Remove(link)
	qmp, err := net.Dial("unix", link)
	rig.Must(t, err)
	defer qmp.Close()
	replies, daemon := bufio.NewReader(qmp), rig.OpenProcess(t, pid)

	daemon.Signal(unix.SIGSTOP)
	fmt.Fprint(qmp, `{"execute":"qmp_capabilities"}{"execute":"stop"}`)
	rig.ReadUntil(t, replies, `"STOP"`)
	time.Sleep(suspension)
	fmt.Fprint(qmp, `{"execute":"cont"}`)
	rig.ReadUntil(t, replies, `"RESUME"`)
	daemon.Signal(unix.SIGCONT)

	rig.PollUntil(t, "the guest's clock is right", func() bool {
		var seconds int64
		before := time.Now()
		_, err := fmt.Sscan(c.OK("exec", "dev", "--", "date", "+%s"), &seconds)
		return err == nil && seconds >= before.Unix()-1 && time.Since(before) < suspension/2
	})
}

func TestCLIServeIsWatchedAndDrained(t *testing.T) {
	t.Parallel()
	c := rig.NewDaemonCLI(t)
	serve := c.Command("serve", "--metrics", "127.0.0.1:0", "--drain", "never", "--max-memory", "256M")
	logs, _ := serve.StderrPipe()
	rig.Must(t, serve.Start())
	lines := bufio.NewReader(logs)
	rig.ReadUntil(t, lines, "url=")
	url := strings.TrimSpace(rig.ReadUntil(t, lines, "\n"))
	c.OK("create", "dev", "--memory", "128M", "--call-timeout", "1h")
	c.OK("create", "large")
	c.Run("wake", "large").WantFailure(t, 125, "the host allows 256M")
	running := c.Start(c.Command("exec", "dev", "-i", "--", "sh", "-c", "echo ready; cat"))
	running.AwaitLine("ready")
	rig.ReadUntil(t, lines, `msg=woke session=dev reason="it was used"`)

	for _, want := range []string{
		`waxvm_sessions\{state="awake"\} 1`, `waxvm_sessions\{state="asleep"\} 1`, `waxvm_awake_memory_bytes 1.34217728e\+08`,
		`waxvm_events_total\{kind="wake_failed"\} 1`, `waxvm_wake_seconds_count\{kind="woke"\} 1`, `waxvm_session_cpu_seconds_total\{session="dev"\} (0\.\d*)?[1-9].*`,
	} {
		rig.PollUntil(t, "the metrics have "+want, func() bool {
			response, err := http.Get(strings.Trim(url, `"`))
			rig.Must(t, err)
			defer response.Body.Close()
			text, _ := io.ReadAll(response.Body)
			return regexp.MustCompile(`(?m)^` + want + `$`).Match(text)
		})
	}

	conn := rig.DialGRPC(t, c.ShortSocket())
	health, err := grpc_health_v1.NewHealthClient(conn).Watch(rig.Context(t), &grpc_health_v1.HealthCheckRequest{})
	rig.Must(t, err)
	wantHealth := func(want string) {
		t.Helper()
		if got, err := health.Recv(); got.GetStatus().String() != want {
			t.Fatalf("the daemon's health is %v (%v), want %s", got, err, want)
		}
	}
	wantHealth("SERVING")
	rig.Must(t, serve.Process.Signal(unix.SIGTERM))
	wantHealth("NOT_SERVING")

	// A call that comes now waits for the next daemon, which it starts itself.
	late := c.Start(c.Command("exec", "dev", "--", "echo", "late"))
	fmt.Fprintln(running.In, "still served")
	running.AwaitLine("still served")
	running.In.Close()
	running.Finish().Want(t, rig.CLIResult{})
	_, _ = io.Copy(io.Discard, lines)
	rig.Must(t, serve.Wait())
	late.Finish().Want(t, rig.CLIResult{Stdout: "late\n"})
}

func TestPauseOutlastsAShortageOfDescriptors(t *testing.T) {
	t.Parallel()
	c := rig.NewDaemonCLI(t)
	defer c.StartServe()(unix.SIGTERM)
	c.OK("create", "dev", "--memory", "128M")
	defer c.OK("rm", "dev")
	c.OK("exec", "dev", "touch", "/run/in-memory")
	c.OK("pause", "dev")
	h, err := host.Connect(filepath.Join(c.Dir, "waxvm.sock"))
	rig.Must(t, err)
	defer h.Close()
	s := rig.Session(t, h, "dev")

	pid, pidfd := c.Daemon()
	defer unix.Close(pidfd)
	var limit unix.Rlimit
	rig.Must(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &limit))
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	rig.Must(t, err)
	for spare := range 4 { // too few to start a VMM
		rig.Must(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(len(open) + spare), Max: limit.Max}, nil))
		err := s.Wake(rig.Context(t))
		rig.Must(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &limit, nil))
		if !strings.Contains(fmt.Sprint(err), "too many open files") {
			t.Errorf("with %d to spare, a wake gave %v", spare, err)
		}
	}
	c.OK("exec", "dev", "test", "-e", "/run/in-memory")
}
