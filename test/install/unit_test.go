//go:build linux && slow

package install

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// hostFiles returns the files that make a guest a waxvm host, for mounting at /usr/local.
// Nested emulation would take too long, so the VMM is a fake whose guest never finishes booting.
func hostFiles(t *testing.T) fixture.Files {
	kit := fixture.Files{"bin/qemu-system-x86_64": []byte("#!/bin/sh\nexec sleep 3600\n")}
	for dir, paths := range map[string][]string{
		"bin/":       {rig.BinDir + "/waxvm"},
		"lib/waxvm/": {rig.AssetsDir + "/vmlinux", rig.AssetsDir + "/boot.img", rig.AssetsDir + "/waxvm-vsock"},
		"units/":     {rig.Root + "/host/packaging/waxvm.service", rig.Root + "/host/packaging/waxvm.socket"},
	} {
		for _, path := range paths {
			data, err := os.ReadFile(path)
			rig.Must(t, err)
			kit[dir+filepath.Base(path)] = data
		}
	}
	return kit
}

// The units run under a guest's own systemd. The guest's kernel has no cpu controller, so the VM stays in the unit's cgroup.
func TestSlowVMOutlivesItsUnitsRestart(t *testing.T) {
	t.Parallel()
	rig.AddImage(t, rig.SharedStateDir(t), "host-kit", hostFiles(t))
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Image: "tools", Init: "/sbin/init", Tools: []host.ToolDisk{{Image: "host-kit", Path: "/usr/local"}}})
	rig.Must(t, s.WaitForBoot(rig.Context(t)))
	run := func(text string) string {
		return rig.Output(t, rig.Script(t, s, "set -e; export WAXVM_DIR=/var/lib/waxvm; "+text))
	}
	const vmm, daemon = `waxvm info dev --json | grep -o '"pid": *[0-9]*'`, "systemctl show -P MainPID waxvm"
	before := run(`install -m 644 /usr/local/units/* /etc/systemd/system
		printf 'WAXVM_CGROUP=\nWAXVM_ACCEL=tcg\nWAXVM_BLANKS=off\nWAXVM_SERVE_FLAGS=--boot-timeout never --drain 1s\n' >/etc/default/waxvm
		systemctl enable --now waxvm.socket waxvm.service
		mkdir /root/empty; waxvm create dev --image /root/empty --memory 128M --disk 256M
		waxvm wake dev >/dev/null 2>&1 &
		until ` + vmm + `; do :; done`)
	for _, restart := range []string{"systemctl restart waxvm", "kill -9 $(" + daemon + ")"} {
		old := run(daemon)
		after, next := run(restart+"; "+vmm), run(daemon)
		if all := run("pgrep -f '^[^ ]*waxvm serve'"); after != before || next == old || all != next {
			t.Errorf("%s: the VMM was %q and is %q; the unit's daemon was %q and is %q, among %q", restart, before, after, old, next, all)
		}
	}
}

func TestSlowUnitSeesAShutdown(t *testing.T) {
	t.Parallel()
	rig.AddImage(t, rig.SharedStateDir(t), "shutdown-kit", hostFiles(t))
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Image: "tools", Init: "/sbin/init", Tools: []host.ToolDisk{{Image: "shutdown-kit", Path: "/usr/local"}}})
	rig.Must(t, s.WaitForBoot(rig.Context(t)))
	const count = "grep -c 'sessions go to sleep' /var/log/waxvm || true"
	rig.WantOutput(t, s, `set -e; install -m 644 /usr/local/units/* /etc/systemd/system
		printf '[Service]\nStandardError=append:/var/log/waxvm\n' >>/etc/systemd/system/waxvm.service
		printf 'WAXVM_CGROUP=\nWAXVM_ACCEL=tcg\n' >/etc/default/waxvm
		for verb in start restart; do systemctl $verb waxvm; WAXVM_DIR=/var/lib/waxvm waxvm ls >/dev/null; done; `+count, "0\n")
	rig.Must(t, s.Sleep(rig.Context(t))) // this shuts the guest's systemd down
	rig.WantOutput(t, s, count, "1\n")
}
