//go:build linux

package seal

import (
	"archive/tar"
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// A tenant has no sure way to kill its PID 1, so a program on the operator's side does it.
// This test is also the control for TestSealFailsBootOnReadableHelper: it shows that a boot image that a test has built can boot.
func TestSealRebuildsTheTenantsNamespaces(t *testing.T) {
	saboteur := filepath.Join(t.TempDir(), "saboteur")
	rig.Must(t, fixture.Build(rig.Context(t), saboteur, "test/internal/saboteur"))
	h := rig.OpenHost(t, host.Config{Dir: rig.SeededDir(t), Throwaway: true, Assets: assetsWithBoot(t,
		bootFile{"init", saboteur, 0o500},
		bootFile{"real-init", filepath.Join(rig.BinDir, "obj/waxvm-init"), 0o500},
		bootFile{"sealed/waxvm-tenant", filepath.Join(rig.BinDir, "obj/waxvm-tenant"), 0o111})})
	s := rig.NewSession(t, h, host.Spec{Tools: []host.ToolDisk{{Image: "tools", Path: "/opt/tools"}}})
	rig.WantOutput(t, s, "echo kept >/note", "")
	vm := rig.VM(t, s)

	for _, victim := range []string{"waxvm-reaper", "waxvm-spawner"} {
		bystander := rig.Script(t, s, "touch /run/old; umount /opt/tools; umount -l /proc; echo ready; exec sleep 1000")
		startUntil(t, bystander, "ready")
		culprit := rig.Script(t, s, ": >/dev/kill-"+victim+"; exec sleep 1000")
		for _, err := range []error{culprit.Run(), bystander.Wait()} {
			if !errors.Is(err, host.ErrInterrupted) {
				t.Errorf("a call when %s died: %v, want it interrupted", victim, err)
			}
		}
		rig.WantOutput(t, s, "ls /opt/tools/usr/bin/gdb", "/opt/tools/usr/bin/gdb\n")
		rig.WantOutput(t, s, "test ! -e /run/old && ! cat /proc/1/environ && cat /note /proc/1/comm", "kept\nwaxvm-tenant\n")
	}

	next := s.Command(rig.Context(t), "sleep", "1000")
	rig.Must(t, next.Start())
	rig.KillCall(t, next)
	rig.WantSameVM(t, s, vm)
	rig.Sleep(t, s)
}

func TestSealFailsBootOnReadableHelper(t *testing.T) {
	h := rig.OpenHost(t, host.Config{Dir: rig.SeededDir(t), Throwaway: true, Assets: assetsWithBoot(t,
		bootFile{"init", filepath.Join(rig.BinDir, "obj/waxvm-init"), 0o500},
		bootFile{"sealed/waxvm-tenant", filepath.Join(rig.BinDir, "obj/waxvm-tenant"), 0o755})})
	checkBootFails(t, rig.NewSession(t, h, host.Spec{}), "not started non-dumpable")
}

func TestSealFailsBootWithoutKernelSupport(t *testing.T) {
	for argument, part := range map[string]string{
		"cgroup_disable=memory":             "limit the tenant's cgroup",
		"sysctl.user.max_user_namespaces=0": "user namespace",
	} {
		t.Run(argument, func(t *testing.T) {
			t.Setenv("WAXVM_KERNEL_ARGS", os.Getenv("WAXVM_KERNEL_ARGS")+" "+argument)
			h := rig.OpenHost(t, host.Config{Dir: rig.SeededDir(t), Throwaway: true})
			checkBootFails(t, rig.NewSession(t, h, host.Spec{}), part)
		})
	}
}

func checkBootFails(t *testing.T, s *host.Session, part string) {
	t.Helper()
	err := s.Command(rig.Context(t), "true").Run()
	if err == nil || !strings.Contains(err.Error(), "could not seal") || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want a failed boot that names %q", err, part)
	}
	t.Log(err)
	if logs, err := s.Logs(rig.Context(t)); !bytes.Contains(logs.Console, []byte("ERROR boot failed")) {
		t.Errorf("the init's own log did not reach the console: %v", err)
	}
	if info, err := s.Info(rig.Context(t)); err != nil || info.VM != nil {
		t.Errorf("the VM is %v, want none: %v", info.VM, err)
	}
}

type bootFile struct {
	name, source string
	mode         int64
}

// assetsWithBoot returns a directory of the usual assets, but with a boot image of these files and waxvm-ssh.
func assetsWithBoot(t *testing.T, files ...bootFile) string {
	t.Helper()
	var entries []fixture.Entry
	for _, name := range []string{"dev", "proc", "run", "sys"} {
		entries = append(entries, fixture.Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o755}})
	}
	for _, file := range append(files, bootFile{"waxvm-ssh", filepath.Join(rig.BinDir, "obj/waxvm-ssh"), 0o555}) {
		content, err := os.ReadFile(file.source)
		rig.Must(t, err)
		entries = append(entries, fixture.Entry{Header: tar.Header{Name: file.name, Mode: file.mode}, Content: string(content)})
	}
	dir, path := rig.AssetsWithout(t, "boot.img")
	rig.Must(t, fixture.DiskOf(rig.Context(t), path, entries))
	return dir
}
