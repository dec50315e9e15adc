//go:build linux

package test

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
)

func TestCLIRunsPython(t *testing.T) {
	c := newCLI(t)
	got := c.run("run", "--", "python3", "-c", "print(6*7)")
	got.stderr = regexp.MustCompile(`^waxvm: guests are emulated.*\n`).ReplaceAllString(got.stderr, "")
	got.expect(t, cliResult{stdout: "42\n"})
	c.expectNothingLeft()

	if os.Geteuid() != 0 {
		return // that was an ordinary user already
	}
	const nobody = 65534
	public, err := os.MkdirTemp("", "waxvm-public-")
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(public)
	c.home = filepath.Join(public, "home")
	c.env = append(c.env, "HOME="+c.home, "TMPDIR="+c.home, "PATH=/usr/local/bin:/usr/bin:/bin")
	if err := errors.Join(
		exec.Command("cp", "-r", "--preserve=mode", binDir+"/waxvm", binDir+"/assets", public).Run(),
		os.Chmod(public, 0o755), os.Mkdir(c.home, 0o700), os.Chown(c.home, nobody, nobody),
	); err != nil {
		t.Fatal(err)
	}
	cmd := c.command("run", "-q", "--", "python3", "-c", "print(6*7)")
	cmd.Path = filepath.Join(public, "waxvm")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	c.start(cmd).wait().expect(t, cliResult{stdout: "42\n"})
	c.expectNothingLeft()
}

// The first run waits for its input until the second has come and gone, in the same state directory.
func TestCLIRunsSideBySide(t *testing.T) {
	c := newCLI(t, "OF_THE_HOST=leaked")
	first := c.start(c.command("run", "-qi", "sh", "-c", `touch /first; echo ready; cat; printf '\376err' >&2; exit 7`))
	first.awaitLine("ready")

	envFile := filepath.Join(t.TempDir(), "app.env")
	if err := os.WriteFile(envFile, []byte("\ufeff# settings\r\nexport A=\"from the file\"\r\nB=overridden\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	c.run("run", "-q", "--cpus", "2", "--memory", "0.25GiB", "--disk", "1g", "--timeout", "never",
		"-e", "B=a,b=\xff", "--env-file", envFile, "-u", "agent", "-w", "/home/agent",
		"sh", "-c", `
			cat; test -e /first && echo shared
			echo "$A|$B|$OF_THE_HOST|$(id -un)|$PWD|$(nproc)|$*"
			awk '/MemTotal/ { print ($2 > 192 * 1024 && $2 <= 256 * 1024) }' /proc/meminfo
			df -BG --output=size / | tail -n 1 | tr -dc 0-9`, "sh", "--json", "--", "-q",
	).expect(t, cliResult{stdout: "from the file|a,b=\xff||agent|/home/agent|2|--json -- -q\n1\n1"})

	const input = "a\x00\xff\r\nno newline"
	if _, err := io.WriteString(first.stdin, input); err != nil {
		t.Error(err)
	}
	first.stdin.Close()
	first.wait().expect(t, cliResult{7, input, "\xfeerr"})
	c.expectNothingLeft()
}

func TestCLIJSON(t *testing.T) {
	got := newCLI(t).run("run", "-q", "--json", "sh", "-c", `echo '<é>'; printf 'a\377' >&2; kill -TERM $$`)
	var fields map[string]json.RawMessage
	if err := json.Unmarshal([]byte(got.stdout), &fields); err != nil || got.status != 143 || got.stderr != "" {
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
		t.Errorf("unexpected fields in %s", got.stdout)
	}
}

func TestCLISaysWhyACallFailed(t *testing.T) {
	c := newCLI(t)
	c.run("run", "-q", "--timeout", "100ms", "sleep", "1000").expectFailure(t, 124, "timed out")
	c.run("run", "-q", "-u", "nosuchuser", "true").expectFailure(t, 125, "nosuchuser")
	c.run("run", "-q", "/etc/passwd").expectFailure(t, 126, "/etc/passwd")
	c.run("run", "-q", "nosuchprogram").expectFailure(t, 127, "nosuchprogram")
	c.expectNothingLeft()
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
			c := newCLI(t, strings.Fields(bad.env)...)
			c.run(strings.Fields(bad.args)...).expectFailure(t, 125, bad.says)
			c.expectNothingLeft()
		})
	}
}

func TestCLIVersion(t *testing.T) {
	got := newCLI(t).run("version")
	if !regexp.MustCompile(`^waxvm \S+ \(go.*, linux/\w+\)\n$`).MatchString(got.stdout) || got.status != 0 {
		t.Errorf("got %#v", got)
	}
}

func TestCLITimings(t *testing.T) {
	got := newCLI(t).run("run", "-q", "--timings", "sh", "-c", "echo out; exit 3")
	took, sum := map[string]float64{}, 0.0
	for _, row := range regexp.MustCompile(`(?m)^waxvm: (.*\S) +([\d.]+) ms$`).FindAllStringSubmatch(got.stderr, -1) {
		took[row[1]], _ = strconv.ParseFloat(row[2], 64)
		sum += took[row[1]]
	}
	if got.status != 3 || got.stdout != "out\n" || len(took) != strings.Count(got.stderr, "\n") || math.Abs(sum-2*took["in all"]) > 2 {
		t.Errorf("want the command's result, and steps that add up; got %#v", got)
	}
	for _, step := range []string{"create the session", "start the VMM and the kernel", "start the init", "mount the image", "run the command"} {
		if took[step] <= 0 {
			t.Errorf("no time to %s in:\n%s", step, got.stderr)
		}
	}
}
