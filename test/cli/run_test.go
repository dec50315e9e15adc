//go:build linux

package cli

import (
	"encoding/json"
	"errors"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestCLIRunsPython(t *testing.T) {
	c := rig.NewCLI(t)
	got := c.Run("run", "--", "python3", "-c", "print(6*7)")
	got.Stderr = regexp.MustCompile(`^waxvm: guests are emulated.*\n`).ReplaceAllString(got.Stderr, "")
	got.Want(t, rig.CLIResult{Stdout: "42\n"})
	c.WantNothingLeft()

	if os.Geteuid() != 0 {
		return // the run above was already an ordinary user's
	}
	const nobody = 65534
	public, err := os.MkdirTemp("", "waxvm-public-")
	rig.Must(t, err)
	defer os.RemoveAll(public)
	c.Home = filepath.Join(public, "home")
	c.Env = append(c.Env, "HOME="+c.Home, "TMPDIR="+c.Home, "PATH=/usr/local/bin:/usr/bin:/bin")
	if err := errors.Join(
		exec.Command("cp", "-r", "--preserve=mode", rig.BinDir+"/waxvm", rig.BinDir+"/assets", public).Run(),
		os.Chmod(public, 0o755), os.Mkdir(c.Home, 0o700), os.Chown(c.Home, nobody, nobody),
	); err != nil {
		t.Fatal(err)
	}
	cmd := c.Command("run", "-q", "--", "python3", "-c", "print(6*7)")
	cmd.Path = filepath.Join(public, "waxvm")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	c.Start(cmd).Finish().Want(t, rig.CLIResult{Stdout: "42\n"})
	c.WantNothingLeft()
}

// Two runs share a state directory. The first waits for its input until the second has finished.
func TestCLIRunsSideBySide(t *testing.T) {
	c := rig.NewSeededCLI(t, "OF_THE_HOST=leaked")
	first := c.Start(c.Command("run", "-qi", "sh", "-c", `touch /first; echo ready; cat; printf '\376err' >&2; exit 7`))
	first.AwaitLine("ready")

	envFile := filepath.Join(t.TempDir(), "app.env")
	rig.Must(t, os.WriteFile(envFile, []byte("\ufeff# settings\r\nexport A=\"from the file\"\r\nB=overridden\r\n"), 0o600))
	c.Run("run", "-q", "--cpus", "2", "--memory", "0.25GiB", "--disk", "1g", "--timeout", "never",
		"-e", "B=a,b=\xff", "--env-file", envFile, "-u", "agent", "-w", "/home/agent",
		"sh", "-c", `
			cat; test -e /first && echo shared
			echo "$A|$B|$OF_THE_HOST|$(id -un)|$PWD|$(nproc)|$*"
			awk '/MemTotal/ { print ($2 > 192 * 1024 && $2 <= 256 * 1024) }' /proc/meminfo
			df -BG --output=size / | tail -n 1 | tr -dc 0-9`, "sh", "--json", "--", "-q",
	).Want(t, rig.CLIResult{Stdout: "from the file|a,b=\xff||agent|/home/agent|2|--json -- -q\n1\n1"})

	const input = "a\x00\xff\r\nno newline"
	if _, err := io.WriteString(first.In, input); err != nil {
		t.Error(err)
	}
	first.In.Close()
	first.Finish().Want(t, rig.CLIResult{Status: 7, Stdout: input, Stderr: "\xfeerr"})
	c.WantNothingLeft()
}

func TestCLIJSON(t *testing.T) {
	got := rig.NewSeededCLI(t).Run("run", "-q", "--json", "sh", "-c", `echo '<é>'; printf 'a\377' >&2; kill -TERM $$`)
	var fields map[string]json.RawMessage
	if err := json.Unmarshal([]byte(got.Stdout), &fields); err != nil || got.Status != 143 || got.Stderr != "" {
		t.Fatalf("got %#v (%v)", got, err)
	}
	const positive = `0\.0*[1-9]\d*|[1-9][\d.]*`
	want := map[string]string{
		"outcome": `"signaled"`, "exit_code": "null", "signal": "15", "oom_kills": "0",
		"wall_seconds": positive, "cpu_seconds": positive, "peak_memory_bytes": positive,
		"stdout": `"<é>\\n"`, "stdout_bytes": "5",
		"stderr": `"a(\\ufffd|\x{fffd})"`, "stderr_bytes": "2", "stderr_base64": `"Yf8="`,
	}
	for name, pattern := range want {
		if !regexp.MustCompile("^(" + pattern + ")$").Match(fields[name]) {
			t.Errorf("%s is %s, want %s", name, fields[name], pattern)
		}
	}
	if len(fields) != len(want) {
		t.Errorf("unexpected fields in %s", got.Stdout)
	}
}

// Each run costs a boot, so TestCLISessionLife tries the other failures with exec.
func TestCLISaysWhyACallFailed(t *testing.T) {
	c := rig.NewSeededCLI(t)
	c.Run("run", "-q", "nosuchprogram").WantFailure(t, 127, "nosuchprogram")
	c.WantNothingLeft()
}

func TestCLIRefusesBeforeBooting(t *testing.T) {
	for _, bad := range []struct{ env, args, says string }{
		{"", "run", "no command given"},
		{"", "rn true", "Did you mean this?\n  run"},
		{"", "help nosuch", "unknown command"},
		{"", "version now", "takes no arguments"},
		{"", "run --nosuch true", "unknown flag: --nosuch (see 'waxvm run --help')"},
		{"", "run --memory 64M true", "too little memory"},
		{"", "run --memory 512 true", "write 512M"},
		{"", "run --timeout 30 true", "write 30s"},
		{"", "run --image nosuch true", `no image "nosuch"`},
		{"", "run -e HOME true", "the host's environment is never used"},
		{"", "run --env-file /etc/passwd true", "/etc/passwd:1: expected NAME=VALUE"},
		{"", "run --json --env-file /nosuch true", "/nosuch: no such file"},
		{"WAXVM_VMM=qemu WAXVM_QEMU=/nosuch", "run true", "apt-get install qemu-system-x86"},
		{"WAXVM_VMM=firecracker WAXVM_FIRECRACKER=/nosuch", "run true", "firecracker/releases"},
		{"WAXVM_VMM=qemu WAXVM_JAIL=required", "run true", "only Firecracker has a jail"},
		{"WAXVM_ASSETS=/nosuch", "run true", "/nosuch/vmlinux is missing; run `waxvm setup`"},
	} {
		t.Run(strings.TrimSpace(bad.env+" "+bad.args), func(t *testing.T) {
			c := rig.NewSeededCLI(t, strings.Fields(bad.env)...)
			c.Run(strings.Fields(bad.args)...).WantFailure(t, 125, bad.says)
			c.WantNothingLeft()
		})
	}
}

func TestCLIVersion(t *testing.T) {
	got := rig.NewCLI(t).Run("version")
	if !regexp.MustCompile(`^waxvm \S+ \(go.*, linux/\w+\)\n$`).MatchString(got.Stdout) || got.Status != 0 {
		t.Errorf("got %#v", got)
	}
}

func TestCLITimings(t *testing.T) {
	got := rig.NewSeededCLI(t).Run("run", "-q", "--timings", "sh", "-c", "echo out; exit 3")
	took, sum := map[string]float64{}, 0.0
	for _, row := range regexp.MustCompile(`(?m)^waxvm: (.*\S) +([\d.]+) ms$`).FindAllStringSubmatch(got.Stderr, -1) {
		took[row[1]], _ = strconv.ParseFloat(row[2], 64)
		sum += took[row[1]]
	}
	if got.Status != 3 || got.Stdout != "out\n" || len(took) != strings.Count(got.Stderr, "\n") || math.Abs(sum-2*took["in all"]) > 2 {
		t.Errorf("want the command's result, and steps that add up; got %#v", got)
	}
	for _, step := range []string{"create the session", "restore a blank VM", "reach the guest", "mount the image", "run the command"} {
		if took[step] <= 0 {
			t.Errorf("no time to %s in:\n%s", step, got.Stderr)
		}
	}
}
