//go:build linux && fleet

package fleet

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/waxvm/waxvm/test/internal/rig"
)

var nfsPattern = flag.String("nfs", ".", "the pattern of the tests in ./nfs that TestNFS runs")

// prepareNFSMachine downloads the packages of TestNFS's machine, once. It must run while this process still has a network.
func prepareNFSMachine() {
	prepare := exec.Command("../kvm/emulate", "--prepare")
	prepare.Env, prepare.Stderr = append(os.Environ(), "NFS=1"), os.Stderr
	_ = prepare.Run() // a failure concerns only TestNFS, which then fails too
}

// TestNFS runs the suite in ./nfs in an emulated machine, which has a real NFS server.
// The guests run on QEMU, or on a jailed Firecracker if WAXVM_FIRECRACKER names one.
// The suite stops at its first failure, since its tests share one volume.
func TestNFS(t *testing.T) {
	cluster := startKubernetes(t)
	_, port, err := net.SplitHostPort(cluster.Address)
	rig.Must(t, err)

	stage := t.TempDir()
	rig.Must(t, cluster.WriteKubeconfig(filepath.Join(stage, "kubeconfig"), "10.0.2.100:"+port))
	stageFiles(t, stage, filepath.Join(rig.BinDir, "waxvm"), rig.AssetsDir)
	build := exec.CommandContext(rig.Context(t), "go", "test", "-c", "-trimpath", "-tags", "fleet,grpcnotrace", "-ldflags", "-s -w", "-o", stage, "./nfs")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build the suite: %v\n%s", err, output)
	}
	vmm := "WAXVM_VMM=qemu"
	if firecracker := os.Getenv("WAXVM_FIRECRACKER"); firecracker != "" {
		stageFirecracker(t, stage, firecracker)
		vmm = "WAXVM_VMM=firecracker"
	}

	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	machine := exec.CommandContext(ctx, filepath.Join(rig.Root, "test/kvm/emulate"), stage,
		"env", vmm, "./nfs.test", "-emulated", "-test.v", "-test.failfast", "-test.timeout", "50m", "-test.run", *nfsPattern)
	machine.Env = append(os.Environ(), "NFS=1", "HOST_PORT="+port)
	machine.Cancel = func() error { return machine.Process.Signal(syscall.SIGTERM) } // so that the script ends its QEMU
	if passed := relayResults(t, machine); passed == 0 {
		t.Error("no test passed")
	}
}

func stageFiles(t *testing.T, dst string, sources ...string) {
	t.Helper()
	for _, source := range sources {
		if output, err := exec.CommandContext(rig.Context(t), "cp", "-rL", source, dst).CombinedOutput(); err != nil {
			t.Fatalf("cp: %v: %s", err, output)
		}
	}
}

// stageFirecracker copies Firecracker and its jailer. In a release, both names have the same suffix.
func stageFirecracker(t *testing.T, stage, firecracker string) {
	t.Helper()
	firecracker, err := exec.LookPath(firecracker)
	rig.Must(t, err)
	dir, name := filepath.Split(firecracker)
	stageFiles(t, filepath.Join(stage, "firecracker"), firecracker)
	stageFiles(t, filepath.Join(stage, "jailer"), dir+"jailer"+strings.TrimPrefix(name, "firecracker"))
}

// relayResults runs an emulated machine, logs its output as it comes, and counts the tests that pass in it.
func relayResults(t *testing.T, machine *exec.Cmd) (passed int) {
	output, err := machine.StdoutPipe()
	machine.Stderr = machine.Stdout
	rig.Must(t, errors.Join(err, machine.Start()))
	lines := bufio.NewScanner(output)
	for lines.Scan() {
		line := lines.Text()
		if strings.TrimSpace(line) != "" { // the machine echoes its heartbeat while it boots
			t.Log(line)
		}
		if strings.HasPrefix(line, "--- PASS") {
			passed++
		}
	}
	rig.Must(t, errors.Join(lines.Err(), machine.Wait()))
	return passed
}
