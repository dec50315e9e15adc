//go:build linux

package cli

import (
	"encoding/json"
	"errors"
	"fmt"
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

func checkIDs(c rig.CLI) {
	t := c.T
	const id, script = "a\x1b[2J\xff", "echo ran >>/root/runs; cat /root/runs; echo err >&2; exit 3"
	for range 2 {
		c.Run("exec", "dev", "--id", id, "--", "sh", "-c", script).Want(t, rig.CLIResult{Status: 3, Stdout: "ran\n", Stderr: "err\n"})
	}
	c.Run("attach", "dev", id).Want(t, rig.CLIResult{Status: 3, Stdout: "ran\n", Stderr: "err\n"})
	c.Run("exec", "dev", "--id", id, "true").WantFailure(t, 125, "other arguments")
	c.Run("attach", "dev", "nosuch").WantFailure(t, 125, "nosuch")
	c.Run("exec", "dev", "-d", "nosuchprogram").WantFailure(t, 127, "nosuchprogram")
	if got := c.OK("calls", "dev"); !regexp.MustCompile(`(?m)^a\\x1b\[2J\\xff +call .* exit status 3 +sh -c 'echo ran`).MatchString(got) {
		t.Errorf("calls printed\n%s", got)
	}

	madeUp := strings.TrimSpace(c.OK("exec", "dev", "-di", "cat"))
	type call struct {
		ID     string
		Exact  []byte `json:"id_base64"`
		Kind   string
		Result *struct{ Outcome string }
	}
	all := rig.CLIJSON[[]call](c, "calls", "dev", "--json")
	if last := all[len(all)-1]; all[0].Kind != "service" || string(all[1].Exact) != id || all[1].Result.Outcome != "exited" || last.ID != madeUp || last.Result != nil {
		t.Errorf("got %+v", all)
	}
	p := c.Start(c.Command("attach", "-i", "dev", madeUp))
	fmt.Fprintln(p.In, "later")
	p.In.Close()
	p.Finish().Want(t, rig.CLIResult{Stdout: "later\n"})
}

func checkFailures(c rig.CLI) {
	c.Run("exec", "dev", "--timeout", "100ms", "sleep", "1000").WantFailure(c.T, 124, "timed out")
	c.Run("exec", "dev", "-u", "nosuchuser", "true").WantFailure(c.T, 125, "nosuchuser")
	c.Run("exec", "dev", "/etc/passwd").WantFailure(c.T, 126, "/etc/passwd")
}

func checkCtrlC(c rig.CLI) {
	t := c.T
	interrupt := func(args ...string) rig.CLIResult {
		p := rig.StartStoppable(c, args...)
		p.AwaitLine("ready")
		rig.Must(t, p.Process.Signal(syscall.SIGINT))
		return p.Finish()
	}
	interrupt("exec", "dev", "flock", "/root/lock", "sh", "-c", "echo ready; sleep 1000").Want(t, rig.CLIResult{Status: 130})
	c.OK("exec", "dev", "flock", "/root/lock", "true") // this waits until the interrupted call is dead

	interrupt("exec", "dev", "--id", "my id", "sh", "-c", "echo ready; exec sleep 1000").WantFailure(t, 130, "waxvm attach dev 'my id'\n")
	interrupt("attach", "dev", "my id").WantFailure(t, 130, "detached")
	c.OK("kill", "dev", "my id", "--signal", "usr1")
	c.Run("attach", "dev", "my id").Want(t, rig.CLIResult{Status: 128 + int(syscall.SIGUSR1), Stdout: "ready\n"})

	c.WantOutput(`{"id":"doomed"}`+"\n", "exec", "dev", "-d", "--json", "--id", "doomed", "sleep", "1000")
	c.OK("kill", "dev", "doomed")
	c.Run("attach", "dev", "doomed").Want(t, rig.CLIResult{Status: 137})
}

func checkGaps(c rig.CLI) {
	if got := c.OK("exec", "dev", "--id", "long", "sh", "-c", "yes | head -c 9M"); len(got) != 9<<20 {
		c.T.Errorf("the starter got %d bytes", len(got))
	}
	got := c.Run("attach", "dev", "long")
	lost := 9<<20 - len(got.Stdout)
	if got.Status != 125 || lost <= 0 || !strings.Contains(got.Stderr, fmt.Sprintf("the %d bytes from offset %d;", lost, 4<<20)) {
		c.T.Errorf("got status %d, %d bytes and %q", got.Status, len(got.Stdout), got.Stderr)
	}
	var report struct {
		Bytes int `json:"stdout_bytes"`
		Gaps  []struct{ Offset, Bytes int }
	}
	got = c.Run("attach", "dev", "long", "-q", "--json")
	rig.Must(c.T, json.Unmarshal([]byte(got.Stdout), &report))
	if got.Status != 125 || report.Bytes != 9<<20 || len(report.Gaps) != 1 || report.Gaps[0].Offset != 4<<20 || report.Gaps[0].Bytes != lost {
		c.T.Errorf("got %+v", report)
	}
}

func checkDaemonKilled(c rig.CLI) {
	p := c.Start(c.Command("exec", "dev", "-i", "sh", "-c", "cat; exit 7"))
	for _, signal := range []unix.Signal{unix.SIGKILL, unix.SIGTERM, unix.SIGKILL} {
		fmt.Fprintln(p.In, signal)
		p.AwaitLine(signal.String())
		c.StopDaemon(signal)
	}
	fmt.Fprintln(p.In, "last")
	p.In.Close()
	p.Finish().Want(c.T, rig.CLIResult{Status: 7, Stdout: "last\n"})
}
