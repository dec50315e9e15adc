//go:build linux

package shell

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// reportOf runs a wrapped script in one of this machine's shells, and returns its report.
func reportOf(t *testing.T, shell, script string) report {
	t.Helper()
	path := filepath.Join(t.TempDir(), "report")
	args, env := wrap(script, nil, path, false)
	cmd := exec.CommandContext(t.Context(), shell, args[1:]...)
	for _, entry := range env {
		cmd.Env = append(cmd.Env, strings.ReplaceAll(entry, wire.Shared+libraryFile, "./library.sh"))
	}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %q gave %v: %s", shell, script, err, output)
	}
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	r, _ := parseReport(file)
	return r
}

func TestLargeVariablesCostOnlyThemselves(t *testing.T) {
	for _, shell := range []string{"bash", "sh"} {
		for _, script := range []string{
			`v1=$(printf %9000000s x)`,
			`export v1="$(printf %9000000s x)"; f() { :; }`,
			`v1=$(printf %450000s x); for i in 0 1 2 3 4 5 6 7 8 9; do eval "a$i=\$v1 b$i=\$v1"; done`,
		} {
			r := reportOf(t, shell, "export K=1 z=2; y=3; "+script)
			changes, _ := r.definitionChanges(nil, nil)
			env := byName(r.envChanges(nil, nil))
			if env["K"] != "K=1" || env["z"] != "z=2" || byName(changes)[variablePrefix+"y"] == "" || !strings.Contains(listNames(r.tooLong), "v1") {
				t.Errorf("%s: %q kept %.80q and %.80q, and left out %q", shell, script, env, changes, r.tooLong)
			}
		}
	}
}

func TestAReportHasNoOptions(t *testing.T) {
	for _, rest := range []string{"set -eu", "f() { :; }"} {
		env := byName(reportOf(t, "bash", "export K=1 SHELLOPTS BASHOPTS; "+rest).envChanges(nil, nil))
		if env["K"] == "" || env["SHELLOPTS"] != "" || env["BASHOPTS"] != "" {
			t.Errorf("with %q, the shell kept %q", rest, env)
		}
	}
}

func TestAReportHasAnExportedIFS(t *testing.T) {
	for _, c := range [][2]string{{"bash", ":"}, {"sh", ":"}, {"bash", "f() { local hidden=1; exit; }; f"}} {
		r := reportOf(t, c[0], "export IFS=:; "+c[1])
		definitions := byName(r.definitions)
		if !slices.Contains(r.envChanges(nil, nil), "IFS=:") || definitions[variablePrefix+"hidden"] != "" ||
			c[1] != ":" && definitions[functionPrefix+"f"] == "" {
			t.Errorf("%q kept %q and %q", c, r.env, r.definitions)
		}
	}
}
