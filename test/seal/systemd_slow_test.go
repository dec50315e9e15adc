//go:build linux && slow

package seal

import (
	"errors"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestSlowSystemdSeal(t *testing.T) {
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Image: "tools", Init: "/sbin/init"})
	rig.Must(t, s.WaitForBoot(rig.Context(t)))
	t.Run("helpers", func(t *testing.T) { checkSignaledHelpers(t, s) })
	checkSeal(t, s)
	rig.Sleep(t, s)
}

func TestSlowSystemdOutlastsDisasters(t *testing.T) {
	t.Parallel()
	checkDisasters(t, host.Spec{Init: "/sbin/init"})
}

// endInit runs a script that ends the tenant's PID 1, and with it the call.
func endInit(t *testing.T, s *host.Session, text string) {
	t.Helper()
	if err := rig.Script(t, s, text+"; exec sleep 1000").Run(); !errors.Is(err, host.ErrInterrupted) {
		t.Fatalf("%q: %v, want it interrupted", text, err)
	}
}

func TestSlowSystemdRebootsAndPowersOff(t *testing.T) {
	t.Parallel()
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Image: "tools", Init: "/sbin/init"})
	startLoggingUnit(t, s)
	vm := rig.VM(t, s)
	service := rig.Script(t, s, "echo run >>/runs; trap exit TERM; sleep 1000 & wait")
	service.Service = "kept"
	rig.Must(t, service.Start())
	rig.Must(t, service.Detach())
	addUnit(t, s, "broken", "Type=oneshot", "ExecStart=false")
	endInit(t, s, "until [ -s /runs ]; do sleep 0.1; done; reboot")
	rig.WantWords(t, s.WaitForBoot(rig.Context(t)), "degraded", "failed units: broken.service;")
	rig.WantOutput(t, s, "cat /starts-and-stops; until [ $(wc -l </runs) = 2 ]; do sleep 0.1; done", "start\nstop\nstart\n")
	rig.WantSameVM(t, s, vm)

	endInit(t, s, "poweroff")
	rig.AwaitAsleep(t, s)
	if logs, err := s.Logs(rig.Context(t)); err != nil || !strings.Contains(string(logs.Console), "broken.service") {
		t.Errorf("the console does not show the failed unit: %v", err)
	}
}

func TestSlowSystemdStock(t *testing.T) {
	t.Parallel()
	rig.BuildImage(t, rig.SharedStateDir(t), "systemd", "stock:systemd")
	upstream := rig.NewUpstream(t)
	upstream.Spec.Image = "systemd"
	s := rig.NewSession(t, rig.SharedHost(t), upstream.Spec)
	if spec := rig.Info(t, s).Spec; spec.Init != "/sbin/init" || spec.Memory != 1<<30 {
		t.Errorf("the spec is %+v, want the image's init and size", spec)
	}
	rig.WantOutput(t, s, "systemctl is-system-running --wait", "running\n")

	t.Run("egress", func(t *testing.T) {
		const get = "curl -sS https://" + rig.APIHost + "/hello"
		rig.WantOutput(t, s, get+"; systemd-run -q --wait --pipe -p DynamicUser=yes -p PrivateDevices=yes "+get, "hello\nhello\n")
	})
	t.Run("terminal", func(t *testing.T) {
		cmd := rig.Script(t, s, "stty size")
		cmd.Terminal = &host.TerminalSize{Rows: 24, Columns: 80}
		if got := rig.Output(t, cmd); got != "24 80\r\n" {
			t.Errorf("the terminal printed %q", got)
		}
	})
	t.Run("nginx", func(t *testing.T) { checkNginx(t, s) })
	t.Run("systemctl", func(t *testing.T) { checkSystemctlLeavesTheAPI(t, s) })
	t.Run("machine id", func(t *testing.T) {
		bare := rig.NewSession(t, rig.SharedHost(t), host.Spec{Image: "systemd", Init: "none"})
		rig.Must(t, bare.WaitForBoot(rig.Context(t)))
		other := strings.TrimSpace(rig.Output(t, rig.Script(t, s, "cat /etc/machine-id")))
		rig.WantOutput(t, bare, "grep -v "+other+" /etc/machine-id | wc -c; tr -d '\\0' </proc/1/cmdline", "33\nwaxvm-reaper")
	})
	t.Run("wrecked init", func(t *testing.T) {
		endInit(t, s, "ln -sf /bin/false /sbin/init; reboot -f")
		rig.WantWords(t, s.WaitForBoot(rig.Context(t)), "/sbin/init is not running", "3 times", "exit status 1")
		rig.WantOutput(t, s, "rm /sbin/init", "")
		rig.Sleep(t, s)
		rig.WantWords(t, s.WaitForBoot(rig.Context(t)), "/sbin/init is not running", "no such file")
		rig.WantOutput(t, s, "echo well", "well\n")
	})
}

// checkNginx installs the packages that this machine's apt has, for the same release as the image.
func checkNginx(t *testing.T, s *host.Session) {
	download := exec.CommandContext(rig.Context(t), "apt-get", "download", "nginx", "nginx-common")
	download.Dir = t.TempDir()
	if said, err := download.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, said)
	}
	rig.Must(t, s.Upload(rig.Context(t), download.Dir, "/tmp/debs", host.CopyOptions{}))
	rig.Output(t, rig.Script(t, s, "DEBIAN_FRONTEND=noninteractive dpkg -i /tmp/debs/*.deb"))

	client := http.Client{Transport: &http.Transport{DialContext: s.DialContext, DisableKeepAlives: true}}
	for boot, starts := range []string{"1", "2"} {
		if boot > 0 {
			rig.Sleep(t, s)
			rig.Must(t, s.WaitForBoot(rig.Context(t)))
		}
		rig.WantOutput(t, s, "systemctl is-active nginx; journalctl --sync; journalctl -o cat -u nginx | grep -c ^Started", "active\n"+starts+"\n")
		response, err := client.Get("http://localhost/")
		rig.Must(t, err)
		page, _ := io.ReadAll(response.Body)
		response.Body.Close()
		if !strings.Contains(string(page), "Welcome to nginx") {
			t.Errorf("nginx served %.200q", page)
		}
	}
	rig.WantOutput(t, s, "journalctl -o cat -u nginx | grep -c ^Stopped", "1\n")
}

func checkSystemctlLeavesTheAPI(t *testing.T, s *host.Session) {
	vm := rig.VM(t, s)
	bystander := rig.Script(t, s, "echo up; exec sleep 1000")
	startUntil(t, bystander, "up")
	for _, text := range []string{
		"systemctl daemon-reexec",
		"! systemd-run --scope true", // a scope would take the process out of its call
		"systemctl set-property --runtime -- -.slice MemoryMax=infinity TasksMax=infinity",
		"cd /sys/fs/cgroup/os/init.scope && echo 1 >cgroup.freeze", // systemd itself
		"cd /sys/fs/cgroup/os/init.scope && echo 0 >cgroup.freeze",
		"systemctl kill -s KILL -- system.slice",
		"systemctl stop '*.socket' '*.timer' systemd-journald.service dbus.service",
		"systemctl isolate emergency.target",
	} {
		rig.Output(t, rig.Script(t, s, text))
	}
	rig.WantOutput(t, s, "grep -c max /sys/fs/cgroup/memory.max /sys/fs/cgroup/pids.max | cut -d: -f2", "0\n0\n")
	rig.KillCall(t, bystander)

	for _, text := range []string{"systemctl exit", "systemctl reboot -f", "trap '' TERM HUP; systemctl reboot -f", "kill -SEGV 1"} {
		endInit(t, s, text)
		rig.Must(t, s.WaitForBoot(rig.Context(t)))
	}
	rig.WantSameVM(t, s, vm)
	endInit(t, s, "systemctl halt")
	rig.AwaitAsleep(t, s)
	rig.Must(t, s.WaitForBoot(rig.Context(t)))
}

// The unit takes longer to stop than a guest without an init is given.
func TestSlowInitKeepsItsGraceAfterAnUpdate(t *testing.T) {
	t.Parallel()
	ctx, h := rig.Context(t), rig.OpenHost(t, host.Config{})
	s := rig.Create(t, h, "box", host.Spec{Image: "tools", Init: "/sbin/init"})
	rig.Must(t, s.WaitForBoot(ctx))
	rig.WantOutput(t, s, `systemd-run -q -p RemainAfterExit=yes -p 'ExecStop=sleep 100' true; setsid -f sh -c "trap '' TERM; sleep 100" >/dev/null 2>&1`, "")
	rig.Must(t, s.Update(ctx, func(spec *host.Spec) { spec.Init = "none" }))
	rig.Must(t, errors.Join(s.Pause(ctx), s.Wake(ctx)))
	rig.Sleep(t, s)
}
