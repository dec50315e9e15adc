//go:build linux

package test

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
)

func TestCLISessionsWithoutBooting(t *testing.T) {
	c := newSessionCLI(t)
	c.prints("[]\n", "ls", "--json")
	c.ok("create", "good", "--cpus", "2", "--idle", "90s", "--label", "team=a", "--label", "note=\x1b[2J,=\n", "--label", "old=")
	c.ok("update", "good", "--memory", "1G", "--label", "team=b", "--remove-label", "old")
	got := cliJSON[cliSession](c, "info", "good", "--json")
	if got.State != "asleep" || got.CPUs != 2 || got.Memory != 1<<30 || *got.Idle != 90 || got.VM != nil ||
		!maps.Equal(got.Labels, map[string]string{"team": "b", "note": "\x1b[2J,=\n"}) {
		t.Errorf("got %+v", got)
	}
	for flag, want := range map[string]string{"never": `"idle_seconds":null`, "0": `"idle_seconds":300`} {
		c.ok("update", "good", "--idle", flag)
		if got := c.ok("info", "good", "--json"); !strings.Contains(got, want) {
			t.Errorf("after --idle %s: %s", flag, got)
		}
	}
	if got := c.ok("info", "good"); !strings.Contains(got, `note=\x1b[2J,=\n, team=b`) {
		t.Errorf("info printed %q", got)
	}

	for name, contents := range map[string]string{"damaged": `{"format":`, "newer": `{"format":999}`} {
		c.ok("create", name)
		if err := os.WriteFile(filepath.Join(c.dir, "sessions", name, "session.json"), []byte(contents), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	all := cliJSON[[]cliSession](c, "ls", "--json")
	if len(all) != 3 || all[0].State != "damaged" || !strings.Contains(all[0].Problem, "session.json") ||
		all[1].State != "asleep" || all[2].State != "damaged" || !strings.Contains(all[2].Problem, "upgrade waxvm") {
		t.Errorf("got %+v", all)
	}
	listing := regexp.MustCompile(`^NAME .*\ndamaged +damaged .*session.json.*\ngood +asleep +base +2 +1G +10G +note=\\x1b.*\nnewer .*upgrade waxvm.*\n$`)
	if got := c.ok("ls"); !listing.MatchString(got) {
		t.Errorf("ls printed\n%s", got)
	}
	for filter, want := range map[string]int{"team": 1, "team=b": 1, "team=a": 0, "team=": 0, "old": 0} {
		if got := cliJSON[[]cliSession](c, "ls", "--json", "--label", "note", "--label", filter); len(got) != want {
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
		c.run(strings.Fields(args)...).expectFailure(t, 125, says)
	}
	c.run("rm", "damaged", "nosuch", "newer").expectFailure(t, 125, "nosuch: no such session")
	if left := cliJSON[[]cliSession](c, "ls", "--json"); len(left) != 1 || left[0].State != "asleep" {
		t.Errorf("left %+v", left)
	}
	if help := c.ok("exec", "good", "--help"); !strings.Contains(help, "--service") {
		t.Errorf("help is %q", help)
	}
}

// Everything that needs a guest shares this session's two boots.
func TestCLISessionLife(t *testing.T) {
	c := newSessionCLI(t)
	stopServing := c.serveByHand("--orphan-timeout", "10m")
	c.ok("create", "dev")
	first := c.command("exec", "dev", "--shell", "main", "--", "cd /root && export KEPT=yes;", "echo kept >file")
	first.Env = append(first.Env, "WAXVM_ACCEL=") // whatever the daemon was asked for, this user didn't ask
	booted := c.start(first).wait()
	vm := cliJSON[cliSession](c, "info", "dev", "--json").VM
	switch {
	case vm == nil:
		t.Fatalf("no VM after %+v", booted)
	case vm.Accel == "tcg":
		booted.expectFailure(t, 0, "guests are emulated")
	default:
		booted.expect(t, cliResult{})
	}
	stopServing(syscall.SIGTERM)
	if got := cliJSON[[]cliSession](c, "ls", "--json")[0]; got.State != "awake" || got.VM.PID != vm.PID {
		t.Fatalf("the next daemon has %+v, want the VM %+v", got, vm)
	}
	c.prints("echo\n", "exec", "dev", "--service", "echo", "--", "python3", "-uc", cliPortServer)

	for _, part := range []struct {
		name string
		test func(sessionCLI)
	}{
		{"IDs", testCLIIDs}, {"Ctrl-C", testCLICtrlC}, {"gaps", testCLIGaps}, {"daemon killed", testCLIDaemonKilled},
		{"terminal", testCLITerminal}, {"attach to a terminal", testCLIAttachTerminal},
		{"forward", testCLIForward}, {"cp", testCLICopy},
	} {
		t.Run(part.name, func(t *testing.T) { part.test(c.in(t)) })
	}

	c.ok("sleep", "dev")
	if logs := c.ok("logs", "dev"); logs == "" || strings.ContainsAny(logs, "\r\x1b") || len(c.vmProcesses()) > 0 {
		t.Errorf("asleep with %d processes, and the logs %q", len(c.vmProcesses()), logs)
	}
	c.ok("wake", "-q", "dev")
	c.prints("/root yes kept\n", "exec", "dev", "--shell", "main", "echo $PWD $KEPT $(cat file)")
	if got := c.ok("calls", "dev"); len(regexp.MustCompile(`(?m)^echo +service `).FindAllString(got, -1)) != 2 {
		t.Errorf("want two runs of the service in\n%s", got)
	}

	// With no command to tell it, the daemon puts the session to sleep and then ends.
	_, daemon := c.daemon()
	defer unix.Close(daemon)
	c.ok("update", "dev", "--idle", "1s")
	c.awaitExits([]int{daemon})
	if left := c.vmProcesses(); len(left) > 0 {
		t.Errorf("the daemon left %d processes", len(left))
	}
	c.ok("rm", "dev")
	if _, err := os.Stat(filepath.Join(c.dir, "sessions/dev")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the session's directory is left (%v)", err)
	}
}

func testCLIIDs(c sessionCLI) {
	t := c.t
	const id, script = "a\x1b[2J\xff", "echo ran >>/root/runs; cat /root/runs; echo err >&2; exit 3"
	for range 2 {
		c.run("exec", "dev", "--id", id, "--", "sh", "-c", script).expect(t, cliResult{3, "ran\n", "err\n"})
	}
	c.run("attach", "dev", id).expect(t, cliResult{3, "ran\n", "err\n"})
	c.run("exec", "dev", "--id", id, "true").expectFailure(t, 125, "other arguments")
	c.run("attach", "dev", "nosuch").expectFailure(t, 125, "nosuch")
	c.run("exec", "dev", "-d", "nosuchprogram").expectFailure(t, 127, "nosuchprogram")
	if got := c.ok("calls", "dev"); !regexp.MustCompile(`(?m)^a\\x1b\[2J\\xff +call .* exit status 3 +sh -c 'echo ran`).MatchString(got) {
		t.Errorf("calls printed\n%s", got)
	}

	madeUp := strings.TrimSpace(c.ok("exec", "dev", "-di", "cat"))
	type call struct {
		ID     string
		Exact  []byte `json:"id_base64"`
		Kind   string
		Result *struct{ Outcome string }
	}
	all := cliJSON[[]call](c, "calls", "dev", "--json")
	if last := all[len(all)-1]; all[0].Kind != "service" || string(all[1].Exact) != id || all[1].Result.Outcome != "exited" || last.ID != madeUp || last.Result != nil {
		t.Errorf("got %+v", all)
	}
	p := c.start(c.command("attach", "-i", "dev", madeUp))
	fmt.Fprintln(p.stdin, "later")
	p.stdin.Close()
	p.wait().expect(t, cliResult{stdout: "later\n"})
}

func testCLICtrlC(c sessionCLI) {
	t := c.t
	interrupt := func(args ...string) cliResult {
		p := startStoppable(c.cli, args...)
		p.awaitLine("ready")
		if err := p.Process.Signal(syscall.SIGINT); err != nil {
			t.Fatal(err)
		}
		return p.wait()
	}
	interrupt("exec", "dev", "flock", "/root/lock", "sh", "-c", "echo ready; sleep 1000").expect(t, cliResult{status: 130})
	c.ok("exec", "dev", "flock", "/root/lock", "true") // which waits until that call is dead

	interrupt("exec", "dev", "--id", "my id", "sh", "-c", "echo ready; exec sleep 1000").expectFailure(t, 130, "waxvm attach dev 'my id'\n")
	interrupt("attach", "dev", "my id").expectFailure(t, 130, "detached")
	c.ok("kill", "dev", "my id", "--signal", "usr1")
	c.run("attach", "dev", "my id").expect(t, cliResult{status: 128 + int(syscall.SIGUSR1), stdout: "ready\n"})

	c.prints(`{"id":"doomed"}`+"\n", "exec", "dev", "-d", "--json", "--id", "doomed", "sleep", "1000")
	c.ok("kill", "dev", "doomed")
	c.run("attach", "dev", "doomed").expect(t, cliResult{status: 137})
}

func testCLIGaps(c sessionCLI) {
	if got := c.ok("exec", "dev", "--id", "long", "sh", "-c", "yes | head -c 9M"); len(got) != 9<<20 {
		c.t.Errorf("the starter got %d bytes", len(got))
	}
	got := c.run("attach", "dev", "long")
	lost := 9<<20 - len(got.stdout)
	if got.status != 125 || lost <= 0 || !strings.Contains(got.stderr, fmt.Sprintf("the %d bytes from offset %d;", lost, 4<<20)) {
		c.t.Errorf("got status %d, %d bytes and %q", got.status, len(got.stdout), got.stderr)
	}
	var report struct {
		Bytes int `json:"stdout_bytes"`
		Gaps  []struct{ Offset, Bytes int }
	}
	got = c.run("attach", "dev", "long", "-q", "--json")
	must(c.t, json.Unmarshal([]byte(got.stdout), &report))
	if got.status != 125 || report.Bytes != 9<<20 || len(report.Gaps) != 1 || report.Gaps[0].Offset != 4<<20 || report.Gaps[0].Bytes != lost {
		c.t.Errorf("got %+v", report)
	}
}

func testCLIDaemonKilled(c sessionCLI) {
	p := c.start(c.command("exec", "dev", "-i", "sh", "-c", "cat; exit 7"))
	for _, signal := range []unix.Signal{unix.SIGKILL, unix.SIGTERM, unix.SIGKILL} {
		fmt.Fprintln(p.stdin, signal)
		p.awaitLine(signal.String())
		c.stopDaemon(signal)
	}
	fmt.Fprintln(p.stdin, "last")
	p.stdin.Close()
	p.wait().expect(c.t, cliResult{status: 7, stdout: "last\n"})
}
