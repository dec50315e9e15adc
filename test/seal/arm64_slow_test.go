//go:build linux && slow

package seal

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/rootfs/imagefile"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// arm64Assets returns the directory that `make test-slow` fills. test/arm64/root makes its base image.
func arm64Assets() string { return filepath.Join(rig.BinDir, "test/arm64") }

func arm64Host(t *testing.T) *host.Host {
	return rig.OpenHost(t, host.Config{Dir: t.TempDir(), Assets: arm64Assets(), Throwaway: true, VMM: "qemu", BootTimeout: rig.Timeout})
}

func TestSlowArm64Guest(t *testing.T) {
	h, began := arm64Host(t), time.Now()
	s := rig.NewSession(t, h, host.Spec{CPUs: 2, Memory: rig.SmallMemory, Disk: 256 << 20, IdleTimeout: -1})

	t.Run("calls", func(t *testing.T) {
		rig.WantOutput(t, s, "uname -m; nproc", "aarch64\n2\n")
		rig.WantClock(t, rig.Output(t, rig.Script(t, s, "date +%s")), began)
		cat, text := s.Command(rig.Context(t), "cat"), strings.Repeat("there and back\n", 1<<17)
		cat.Stdin = strings.NewReader(text)
		if rig.Output(t, cat) != text {
			t.Error("cat changed its input")
		}
		if r := rig.Try(t, rig.Script(t, s, "exit 7")); r.ExitCode != 7 {
			t.Errorf("got %v, want the exit code 7", r.Result)
		}
		rig.WantOutput(t, s, `sleep 1000 & strace -p $! 2>&1 | { grep -om1 attached; kill $!; }`, "attached\n")
	})
	t.Run("probes", func(t *testing.T) { checkSealProbes(t, s) })
	t.Run("start", func(t *testing.T) { checkStartGainsNothing(t, s) })
	t.Run("across calls", func(t *testing.T) { checkWorkAcrossCalls(t, s) })
	t.Run("pause", func(t *testing.T) {
		rig.StartCounter(t, s)
		for count := 1; count <= 2; count++ { // the second pause unplugs a device that the first resume plugged in
			rig.Pause(t, s)
			since := time.Now()
			rig.WantCount(t, s, count)
			rig.WantClock(t, rig.Output(t, rig.Script(t, s, "date +%s")), since)
		}
	})
	t.Run("fork with memory", func(t *testing.T) {
		for _, each := range append(rig.Fork(t, h, s, rig.WithMemory, 1), s) {
			rig.WantCount(t, each, 3)
		}
	})
	t.Run("the vsock device's filter", func(t *testing.T) {
		program := filepath.Join(t.TempDir(), "confined")
		build := exec.CommandContext(t.Context(), "go", "test", "-c", "-trimpath", "-o", program, rig.Root+"/host/internal/vsockcmd")
		build.Env = append(os.Environ(), "GOARCH=arm64", "CGO_ENABLED=0")
		if printed, err := build.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, printed)
		}
		content, err := os.ReadFile(program)
		rig.Must(t, errors.Join(err, s.WriteFile(rig.Context(t), "/confined", content, 0o755)))
		// With this variable, the program confines itself and lists whatever it could still do.
		if got := rig.Output(t, rig.Script(t, s, "WAXVM_TEST_CONFINED=1 /confined")); got != "confined" {
			t.Errorf("it printed %q", got)
		}
	})
	// Each of these ends with a sleep and a wake.
	for _, name := range []string{"kill -9 -1", "reboot", "fork bomb", "memory hog", "full disk"} {
		d := disasters[slices.IndexFunc(disasters, func(d disaster) bool { return d.name == name })]
		t.Run(name, func(t *testing.T) { checkDisaster(t, s, d) })
	}
}

func TestSlowArm64CommandLine(t *testing.T) {
	c := rig.NewCLI(t, "WAXVM_ASSETS="+arm64Assets(), "WAXVM_VMM=qemu")
	if got := c.Run("doctor"); got.Status != 0 || !strings.Contains(got.Stdout, "qemu-system-aarch64") {
		t.Errorf("doctor gave %#v", got)
	}
	// A directory becomes an image for the guests' CPU.
	tools := t.TempDir()
	rig.Must(t, os.WriteFile(filepath.Join(tools, "cpu"), []byte("#!/bin/sh\nuname -m\n"), 0o755))
	c.Run("-q", "run", "--tools", tools+":/tools", "--", "/tools/cpu").Want(t, rig.CLIResult{Stdout: "aarch64\n"})
	c.WantNothingLeft()
}

func TestSlowArm64RefusesWhatCannotRun(t *testing.T) {
	if runtime.GOARCH == "arm64" {
		t.Skip("arm64 guests are this machine's own")
	}
	firecracker := filepath.Join(t.TempDir(), "firecracker")
	rig.Must(t, os.WriteFile(firecracker, []byte("#!/bin/sh\necho Firecracker v1.16.1\n"), 0o700))
	t.Setenv("WAXVM_ACCEL", "")
	for _, config := range []host.Config{{Accel: "kvm"}, {VMM: "firecracker", Firecracker: firecracker}} {
		config.Dir, config.Assets = t.TempDir(), arm64Assets()
		if _, err := host.Open(config); err == nil || !strings.Contains(err.Error(), "the guest kernel is for arm64") {
			t.Errorf("for %+v, got %v", config, err)
		}
	}

	dir := t.TempDir()
	rig.AddImage(t, dir, "own", fixture.Files{"file": nil})
	h := rig.OpenHost(t, host.Config{Dir: dir, Assets: arm64Assets()})
	if _, err := h.Create(rig.Context(t), "s", host.Spec{Image: "own"}); err == nil || !strings.Contains(err.Error(), "build it for linux/arm64") {
		t.Errorf("with an image for this machine, got %v", err)
	}
	if _, err := rig.OpenImages(t, dir).Add(rig.Context(t), "other", filepath.Join(arm64Assets(), "boot.img")); !errors.Is(err, imagefile.ErrArchitecture) {
		t.Errorf("an arm64 image for this machine's own guests gave %v", err)
	}
}
