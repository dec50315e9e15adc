//go:build linux && slow

package test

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
)

// arm64Assets returns the directory that `make test-slow` fills. Its base image is that of test/arm64/root.
func arm64Assets() string { return filepath.Join(binDir, "test/arm64") }

func arm64Host(t *testing.T) *host.Host {
	return lastingHost(t, host.Config{Dir: t.TempDir(), Assets: arm64Assets(), Throwaway: true, VMM: "qemu", BootTimeout: patience})
}

func TestSlowArm64Guest(t *testing.T) {
	h, began := arm64Host(t), time.Now()
	s := newSession(t, h, host.Spec{CPUs: 2, Memory: smallMemory, Disk: 256 << 20, IdleTimeout: -1})

	t.Run("calls", func(t *testing.T) {
		expect(t, s, "uname -m; nproc", "aarch64\n2\n")
		wantClock(t, output(t, script(t, s, "date +%s")), began)
		cat, text := s.Command(testContext(t), "cat"), strings.Repeat("there and back\n", 1<<17)
		if cat.Stdin = strings.NewReader(text); output(t, cat) != text {
			t.Error("cat changed its input")
		}
		if r := try(t, script(t, s, "exit 7")); r.ExitCode != 7 {
			t.Errorf("got %v, want the exit code 7", r.Result)
		}
		expect(t, s, `sleep 1000 & strace -p $! 2>&1 | { grep -om1 attached; kill $!; }`, "attached\n")
	})
	t.Run("probes", func(t *testing.T) { checkSealProbes(t, s) })
	t.Run("start", func(t *testing.T) { checkStartGainsNothing(t, s) })
	t.Run("across calls", func(t *testing.T) { checkWorkAcrossCalls(t, s) })
	t.Run("pause", func(t *testing.T) {
		startCounter(t, s)
		for count := 1; count <= 2; count++ { // the second unplugs a device that the first plugged in
			pause(t, s)
			since := time.Now()
			wantCount(t, s, count)
			wantClock(t, output(t, script(t, s, "date +%s")), since)
		}
	})
	t.Run("fork with memory", func(t *testing.T) {
		for _, each := range append(fork(t, h, s, withMemory, 1), s) {
			wantCount(t, each, 3)
		}
	})
	t.Run("the vsock device's filter", func(t *testing.T) {
		program := filepath.Join(t.TempDir(), "confined")
		build := exec.CommandContext(t.Context(), "go", "test", "-c", "-trimpath", "-o", program, "../host/internal/vsockcmd")
		build.Env = append(os.Environ(), "GOARCH=arm64", "CGO_ENABLED=0")
		if printed, err := build.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, printed)
		}
		content, err := os.ReadFile(program)
		must(t, errors.Join(err, s.WriteFile(testContext(t), "/confined", content, 0o755)))
		// With this variable, the program confines itself and lists whatever it could still do.
		if got := output(t, script(t, s, "WAXVM_TEST_CONFINED=1 /confined")); got != "confined" {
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
	c := newCLI(t, "WAXVM_ASSETS="+arm64Assets(), "WAXVM_VMM=qemu")
	if got := c.run("doctor"); got.status != 0 || !strings.Contains(got.stdout, "qemu-system-aarch64") {
		t.Errorf("doctor gave %#v", got)
	}
	// A directory becomes an image for the guests' CPU.
	tools := t.TempDir()
	must(t, os.WriteFile(filepath.Join(tools, "cpu"), []byte("#!/bin/sh\nuname -m\n"), 0o755))
	c.run("-q", "run", "--tools", tools+":/tools", "--", "/tools/cpu").expect(t, cliResult{stdout: "aarch64\n"})
	c.expectNothingLeft()
}

func TestSlowArm64RefusesWhatCannotRun(t *testing.T) {
	if runtime.GOARCH == "arm64" {
		t.Skip("arm64 guests are this machine's own")
	}
	firecracker := filepath.Join(t.TempDir(), "firecracker")
	must(t, os.WriteFile(firecracker, []byte("#!/bin/sh\necho Firecracker v1.16.1\n"), 0o700))
	t.Setenv("WAXVM_ACCEL", "")
	for _, config := range []host.Config{{Accel: "kvm"}, {VMM: "firecracker", Firecracker: firecracker}} {
		config.Dir, config.Assets = t.TempDir(), arm64Assets()
		if _, err := host.Open(config); err == nil || !strings.Contains(err.Error(), "the guest kernel is for arm64") {
			t.Errorf("for %+v, got %v", config, err)
		}
	}

	dir := t.TempDir()
	addImage(t, dir, "own", fixture.Files{"file": nil})
	h := lastingHost(t, host.Config{Dir: dir, Assets: arm64Assets()})
	if _, err := h.Create(testContext(t), "s", host.Spec{Image: "own"}); err == nil || !strings.Contains(err.Error(), "build it for linux/arm64") {
		t.Errorf("with an image for this machine, got %v", err)
	}
	if _, err := imagesIn(t, dir).Add(testContext(t), "other", filepath.Join(arm64Assets(), "boot.img")); !errors.Is(err, imagefile.ErrArchitecture) {
		t.Errorf("an arm64 image for this machine's own guests gave %v", err)
	}
}
