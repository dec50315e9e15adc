//go:build linux

package cli

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestCLICallsLoseNothing(t *testing.T) {
	t.Parallel()
	c := rig.NewDaemonCLI(t)
	c.OK("create", "dev", "--disk", "256M")

	t.Run("the writes of a call without an ID", func(t *testing.T) {
		disk, err := os.Open(rig.SessionPath(c.Dir, "dev", "disk.img"))
		rig.Must(t, err)
		defer disk.Close()
		// Linux flushes a call's first writes after 5 seconds, but its later writes only after 30.
		const earlyWrite = `seq 200000 >>/root/early; until [ "$(awk '/^Dirty/ {print $2}' /proc/meminfo)" -lt 1000 ]; do sleep 0.5; done; `
		mark := rand.Text()
		c.For(t).OK("exec", "dev", "--", "sh", "-c", earlyWrite+"{ seq 2000; echo "+mark+"; } >>/root/late")
		deadline := time.Now().Add(20 * time.Second)
		rig.PollUntil(t, "the write is on the disk", func() bool {
			late := time.Now().After(deadline)
			found := rig.ContainsText(t, []*io.SectionReader{io.NewSectionReader(disk, 0, 256<<20)}, mark)
			if late && !found {
				t.Fatal("the write was not flushed")
			}
			return found
		})
	})

	t.Run("input that a signal cuts", func(t *testing.T) {
		c := c.For(t)
		for i, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
			call := []string{"exec", "dev", "--id", "cut-" + strconv.Itoa(i), "-i", "--", "cat"}
			p := rig.StartStoppable(c, call...)
			_, err := p.In.Write([]byte("half\n"))
			rig.Must(t, err)
			p.AwaitLine("half")
			rig.Must(t, p.Process.Signal(signal))
			p.In.Close() // as if the producer had died of the same signal
			if got := p.Finish(); got.Status != 128+int(signal) {
				t.Errorf("after %v, got %#v", signal, got)
			}
			retry := c.Start(c.Command(call...))
			_, err = retry.In.Write([]byte("half\nand half\n"))
			rig.Must(t, err)
			retry.In.Close()
			retry.Finish().Want(t, rig.CLIResult{Stdout: "half\nand half\n"})
		}
	})

	t.Run("keys typed at a terminal's retry", func(t *testing.T) {
		c, call := c.For(t), []string{"exec", "dev", "-t", "--id", "typed", "sh", "-c", "echo ready; read a; echo got $a; read b; echo got $b"}
		p := startOnTerminal(c, call...)
		p.press("", "ready")
		p.press("first\r", "got first")
		p.press("\x1d", "waxvm attach")
		p.wantExit(130)
		p = startOnTerminal(c, call...)
		p.press("", "got first")
		p.press("the second\r", "got the second")
		p.wantExit(0)
	})

	t.Run("a shell that loses state", func(t *testing.T) {
		got := c.For(t).Run("-q", "exec", "dev", "--shell", "main", "--", "cd /srv; exec true")
		got.WantFailure(t, 0, `the shell "main" is as it was`)
	})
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
	call := []string{"-q", "exec", "dev", "--id", "long", "sh", "-c", "yes | head -c 9M"}
	if got := c.OK(call...); len(got) != 9<<20 {
		c.T.Errorf("the starter got %d bytes", len(got))
	}
	if got := c.Run(call...); got.Status != 125 || !strings.Contains(got.Stderr, "no longer kept") || got.Stdout == "" {
		c.T.Errorf("the replay exited %d, and said %q", got.Status, got.Stderr)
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
	if got.Status != 125 || !strings.Contains(got.Stderr, "no longer kept") || report.Bytes != 9<<20 || len(report.Gaps) != 1 || report.Gaps[0].Offset != 4<<20 || report.Gaps[0].Bytes != lost {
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
