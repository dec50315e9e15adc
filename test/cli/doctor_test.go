//go:build linux

package cli

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestCLIDoctorPasses(t *testing.T) {
	c := rig.NewCLI(t, "WAXVM_VMM=", "WAXVM_ACCEL=tcg")
	got := c.Run("doctor")
	if got.Status != 0 || got.Stderr != "" || !strings.Contains(got.Stdout, "in qemu with tcg, because emulation was asked for.\nThe VMM would run without a jail") {
		t.Errorf("got %#v", got)
	}
	if made, _ := os.ReadDir(c.Home); len(made) > 0 {
		t.Errorf("doctor made %v", made)
	}
}

func TestCLIDoctorFindsEveryProblem(t *testing.T) {
	assets := t.TempDir()
	rig.Must(t, os.Symlink(filepath.Join(rig.AssetsDir, "boot.img"), filepath.Join(assets, "boot.img")))
	got := rig.NewCLI(t, "WAXVM_VMM=nosuch", "WAXVM_ACCEL=nosuch", "WAXVM_QEMU=/nosuch", "WAXVM_ASSETS="+assets, "WAXVM_DIR=/etc/passwd").
		Run("doctor", "--json")
	var diagnosis struct {
		OK     bool
		Checks []struct{ Name, Status, Detail string }
	}
	if err := json.Unmarshal([]byte(got.Stdout), &diagnosis); err != nil || diagnosis.OK || got.Status != 125 {
		t.Fatalf("got %#v (%v)", got, err)
	}
	statuses := map[string]string{}
	for _, check := range diagnosis.Checks {
		statuses[check.Name] = check.Status
		if check.Status == "failed" && !strings.Contains(check.Detail, "WAXVM_") {
			t.Errorf("%s gives no fix: %s", check.Name, check.Detail)
		}
	}
	for _, name := range []string{"swap", "smt"} { // these depend on the machine
		if status := statuses[name]; status != "ok" && status != "warning" {
			t.Errorf("%s is %q", name, status)
		}
		delete(statuses, name)
	}
	want := map[string]string{
		"vmm": "failed", "kvm": "failed", "qemu": "failed", "firmware": "skipped", "mke2fs": "ok",
		"vmlinux": "failed", "boot.img": "ok", "base.img": "failed", "waxvm-vsock": "failed", "state": "failed",
	}
	if !maps.Equal(statuses, want) {
		t.Errorf("got %v\nwant %v", statuses, want)
	}
}

func TestCLIDoctorLooksInsideQEMU(t *testing.T) {
	for prints, says := range map[string]string{
		"something else":                                      "is not QEMU",
		"QEMU emulator version 6.2.0":                         "is QEMU 6.2.0, which is older than 7.0",
		"QEMU emulator version 10.0.2":                        "without the device vhost-user-vsock-pci",
		"QEMU emulator version 9.1.0 vhost-user-vsock-pci":    `lacks the machine "pc"`,
		"QEMU emulator version 9.1.0 vhost-user-vsock-pci pc": "QEMU has no qboot.rom",
	} {
		qemu := fakeVMM(t, "echo "+prints)
		if got := rig.NewCLI(t, "WAXVM_VMM=qemu", "WAXVM_QEMU="+qemu).Run("doctor"); got.Status != 125 || !strings.Contains(got.Stdout, says) {
			t.Errorf("for a QEMU that prints %q, got %#v, want %q", prints, got, says)
		}
	}
}

// A bootReport is what doctor --boot --json prints.
type bootReport struct {
	OK               bool
	Version, Console string
	Machine          struct{ Linux string }
	Steps            []struct {
		Name, Status, Detail string
		MS                   int
	}
}

// runSelfTest returns the report, and each of its steps' name and status.
func runSelfTest(t *testing.T, c rig.CLI, wantStatus int) (report bootReport, steps string) {
	t.Helper()
	got := c.Run("doctor", "--boot", "--json")
	if err := json.Unmarshal([]byte(got.Stdout), &report); err != nil || got.Status != wantStatus || report.OK != (wantStatus == 0) {
		t.Fatalf("got %#v (%v)", got, err)
	}
	if strings.Contains(got.Stdout, c.Home) || !strings.Contains(got.Stdout, "~/") {
		t.Errorf("the report should have the home directory as ~:\n%s", got.Stdout)
	}
	for _, step := range report.Steps {
		steps += step.Name + "=" + step.Status + " "
	}
	rig.Must(t, os.RemoveAll(filepath.Join(c.Home, ".local/state/waxvm/gateway"))) // its CA serves later sessions too
	c.WantNothingLeft()
	return report, steps
}

func TestCLIDoctorBoots(t *testing.T) {
	t.Parallel()
	report, steps := runSelfTest(t, rig.NewCLI(t), 0)
	if steps != "boot=ok seal=ok call=ok egress=ok pause=ok resume=ok fork=ok sleep=ok wake=ok " || report.Steps[0].MS == 0 ||
		report.Machine.Linux == "" || !strings.HasPrefix(report.Version, "waxvm ") || report.Console != "" {
		t.Errorf("got %+v", report)
	}
}

func TestCLIDoctorReportsAGuestThatFails(t *testing.T) {
	t.Parallel()
	c := rig.NewCLI(t, "WAXVM_KERNEL_ARGS=init=/nosuch")
	report, steps := runSelfTest(t, c, 125)
	if !strings.HasPrefix(steps, "boot=failed seal=skipped ") || !strings.Contains(report.Console, "/nosuch") {
		t.Errorf("got %+v", report)
	}
	if got := c.Run("doctor", "--boot"); got.Status != 125 || !strings.Contains(got.Stdout, "\nfailed  boot ") || !strings.Contains(got.Stderr, "--boot --json") {
		t.Errorf("got %#v", got)
	}
}
