//go:build linux

package cli

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestCLISessionsWithoutBooting(t *testing.T) {
	c := rig.NewDaemonCLI(t)
	c.WantOutput("[]\n", "ls", "--json")
	c.OK("create", "good", "--cpus", "2", "--idle", "90s", "--label", "team=a", "--label", "note=\x1b[2J,=\n", "--label", "old=")
	c.OK("update", "good", "--memory", "1G", "--label", "team=b", "--remove-label", "old")
	got := rig.CLIJSON[rig.CLISession](c, "info", "good", "--json")
	if got.State != "asleep" || got.CPUs != 2 || got.Memory != 1<<30 || *got.Idle != 90 || got.VM != nil ||
		!maps.Equal(got.Labels, map[string]string{"team": "b", "note": "\x1b[2J,=\n"}) {
		t.Errorf("got %+v", got)
	}
	for flag, want := range map[string]string{"never": `"idle_seconds":null`, "0": `"idle_seconds":300`} {
		c.OK("update", "good", "--idle", flag)
		if got := c.OK("info", "good", "--json"); !strings.Contains(got, want) {
			t.Errorf("after --idle %s: %s", flag, got)
		}
	}
	if got := c.OK("info", "good"); !strings.Contains(got, `note=\x1b[2J,=\n, team=b`) {
		t.Errorf("info printed %q", got)
	}

	for name, contents := range map[string]string{"damaged": `{"format":`, "newer": `{"format":999}`} {
		c.OK("create", name)
		rig.Must(t, os.WriteFile(filepath.Join(c.Dir, "sessions", name, "session.json"), []byte(contents), 0o600))
	}
	all := rig.CLIJSON[[]rig.CLISession](c, "ls", "--json")
	if len(all) != 3 || all[0].State != "damaged" || !strings.Contains(all[0].Problem, "session.json") ||
		all[1].State != "asleep" || all[2].State != "damaged" || !strings.Contains(all[2].Problem, "upgrade waxvm") {
		t.Errorf("got %+v", all)
	}
	listing := regexp.MustCompile(`^NAME .*\ndamaged +damaged .*session.json.*\ngood +asleep +base +2 +1G +10G +note=\\x1b.*\nnewer .*upgrade waxvm.*\n$`)
	if got := c.OK("ls"); !listing.MatchString(got) {
		t.Errorf("ls printed\n%s", got)
	}
	for filter, want := range map[string]int{"team": 1, "team=b": 1, "team=a": 0, "team=": 0, "old": 0} {
		if got := rig.CLIJSON[[]rig.CLISession](c, "ls", "--json", "--label", "note", "--label", filter); len(got) != want {
			t.Errorf("--label %s gives %+v", filter, got)
		}
	}

	for args, says := range map[string]string{
		"create good":                      "exists",
		"create Bad":                       "Bad",
		"create ../up":                     "../up",
		"create":                           "no NAME given",
		"create a --label b":               "write KEY=VALUE",
		"update good":                      "nothing to change",
		"update good --disk 1G":            "shrink",
		"update good --image other":        "image",
		"info nosuch":                      "nosuch: no such session",
		"exec nosuch true":                 "nosuch: no such session",
		"exec damaged true":                "session.json",
		"wake newer":                       "upgrade waxvm",
		"exec good":                        "NAME and a command",
		"exec good -t --":                  "no command given",
		"exec good --nosuch true":          "unknown flag",
		"exec good --id= true":             "--id is empty",
		"exec good --user= true":           "--user is empty",
		"send good --id= hello":            "--id is empty",
		"update good --harness=":           "--harness is empty",
		"update good --upstream-ca=":       "--upstream-ca is empty",
		"update good --label a=\xff":       "Labels must be UTF-8",
		"create new --image=":              "--image is empty",
		"create new --harness /\xff":       "Harness must be UTF-8",
		"exec good --id a --service b cat": "only one",
		"run -d true":                      "use exec",
		"kill good a -s NOSUCH":            "such as TERM",
		"forward good 0":                   "is not PORT",
		"cp good: .":                       "SOURCE has no path",
		"ls --label=":                      "--label is empty",
		"exec good -u : true":              "no USER",
		"cp a b":                           "NAME:PATH",
	} {
		c.Run(strings.Fields(args)...).WantFailure(t, 125, says)
	}
	c.Run("rm", "damaged", "nosuch", "newer").WantFailure(t, 125, "nosuch: no such session")
	if left := rig.CLIJSON[[]rig.CLISession](c, "ls", "--json"); len(left) != 1 || left[0].State != "asleep" {
		t.Errorf("left %+v", left)
	}
	if help := c.OK("exec", "good", "--help"); !strings.Contains(help, "--service") {
		t.Errorf("help is %q", help)
	}
}

// The subtests that need a guest share this session's two boots.
func TestCLISessionLife(t *testing.T) {
	c := rig.NewDaemonCLI(t)
	stopServing := c.StartServe("--orphan-timeout", "10m")
	c.OK("create", "dev")
	first := c.Command("exec", "dev", "--shell", "main", "--", "cd /root && export KEPT=yes;", "echo kept >file")
	first.Env = append(first.Env, "WAXVM_ACCEL=") // this user didn't ask for emulation, even if the daemon's did
	booted := c.Start(first).Finish()
	vm := rig.CLIJSON[rig.CLISession](c, "info", "dev", "--json").VM
	switch {
	case vm == nil:
		t.Fatalf("no VM after %+v", booted)
	case vm.Accel == "tcg":
		booted.WantFailure(t, 0, "guests are emulated")
	default:
		booted.Want(t, rig.CLIResult{})
	}
	stopServing(syscall.SIGTERM)
	if got := rig.CLIJSON[[]rig.CLISession](c, "ls", "--json")[0]; got.State != "awake" || got.VM.PID != vm.PID {
		t.Fatalf("the next daemon has %+v, want the VM %+v", got, vm)
	}
	c.WantOutput("echo\n", "exec", "dev", "--service", "echo", "--", "python3", "-uc", portServer)

	for _, part := range []struct {
		name string
		test func(rig.CLI)
	}{
		{"IDs", checkIDs}, {"failures", checkFailures}, {"Ctrl-C", checkCtrlC}, {"gaps", checkGaps}, {"daemon killed", checkDaemonKilled},
		{"terminal", checkTerminal}, {"attach to a terminal", checkAttachTerminal},
		{"forward", checkForward}, {"cp", checkCopy},
	} {
		t.Run(part.name, func(t *testing.T) { part.test(c.For(t)) })
	}

	c.OK("sleep", "dev")
	if logs := c.OK("logs", "dev"); logs == "" || strings.ContainsAny(logs, "\r\x1b") || len(c.VMProcesses()) > 0 {
		t.Errorf("asleep with %d processes, and the logs %q", len(c.VMProcesses()), logs)
	}
	c.OK("wake", "-q", "dev")
	c.WantOutput("/root yes kept\n", "exec", "dev", "--shell", "main", "echo $PWD $KEPT $(cat file)")
	if got := c.OK("calls", "dev"); len(regexp.MustCompile(`(?m)^echo +service `).FindAllString(got, -1)) != 2 {
		t.Errorf("want two runs of the service in\n%s", got)
	}

	// The daemon puts the idle session to sleep by itself, and then exits.
	_, daemon := c.Daemon()
	defer unix.Close(daemon)
	c.OK("update", "dev", "--idle", "1s")
	c.AwaitExits([]int{daemon})
	if left := c.VMProcesses(); len(left) > 0 {
		t.Errorf("the daemon left %d processes", len(left))
	}
	c.OK("rm", "dev")
	if _, err := os.Stat(filepath.Join(c.Dir, "sessions/dev")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the session's directory is left (%v)", err)
	}
}

func TestCLIRmLeavesNoTrace(t *testing.T) {
	t.Parallel()
	const mark = "only-this-session-has-this"
	c := rig.NewDaemonCLI(t)
	secret := filepath.Join(t.TempDir(), "secret")
	rig.Must(t, os.WriteFile(secret, []byte(mark), 0o600))
	c.OK("create", "doomed", "--memory", "128M", "--label", "note="+mark, "--allow", rig.APIHost, "--secret", "name=KEY,host="+rig.APIHost+",from-file="+secret)
	c.OK("snapshot", "create", "doomed", "copy")
	c.Run("exec", "doomed", "--id", mark, "--", "sh", "-c", "echo "+mark+" | tee /root/f /dev/shm/f; getent hosts "+mark+".example.com")
	c.OK("pause", "doomed")
	if got := c.Run("rm", "doomed"); got.Status != 0 || !strings.Contains(got.Stderr, "waxvm snapshot rm copy") {
		t.Errorf("rm gave %+v, want it to name the snapshot", got)
	}
	c.OK("snapshot", "rm", "copy")
	rig.Must(t, filepath.WalkDir(c.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || entry.Name() == "spare" {
			return err
		}
		if filepath.Dir(path) != c.Dir && !rig.IsShared(path) && !strings.Contains(path, "/gateway/") {
			t.Fatalf("%s is left", path)
		}
		data, err := os.ReadFile(path)
		if bytes.Contains(data, []byte(mark)) {
			t.Errorf("%s has some of the session", path)
		}
		return err
	}))
}
