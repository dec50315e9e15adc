//go:build linux

package test

import (
	"crypto/rand"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestCLICallsLoseNothing(t *testing.T) {
	t.Parallel()
	c := newSessionCLI(t)
	c.ok("create", "dev", "--disk", "256M")

	t.Run("the writes of a call without an ID", func(t *testing.T) {
		disk, err := os.Open(sessionPath(c.dir, "dev", "disk.img"))
		must(t, err)
		defer disk.Close()
		// Linux writes out a call's first writes after 5 seconds, and its later ones only after 30.
		const earlyWrite = `seq 200000 >>/root/early; until [ "$(awk '/^Dirty/ {print $2}' /proc/meminfo)" -lt 1000 ]; do sleep 0.5; done; `
		mark := rand.Text()
		c.in(t).ok("exec", "dev", "--", "sh", "-c", earlyWrite+"{ seq 2000; echo "+mark+"; } >>/root/late")
		deadline := time.Now().Add(20 * time.Second)
		pollUntil(t, "the write is on the disk", func() bool {
			late := time.Now().After(deadline)
			found := holdsText(t, []*io.SectionReader{io.NewSectionReader(disk, 0, 256<<20)}, mark)
			if late && !found {
				t.Fatal("the write was not flushed")
			}
			return found
		})
	})

	t.Run("input that a signal cuts", func(t *testing.T) {
		c := c.in(t)
		for i, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
			call := []string{"exec", "dev", "--id", "cut-" + strconv.Itoa(i), "-i", "--", "cat"}
			p := startStoppable(c.cli, call...)
			_, err := p.stdin.Write([]byte("half\n"))
			must(t, err)
			p.awaitLine("half")
			must(t, p.Process.Signal(signal))
			p.stdin.Close() // as a producer does that dies of the same signal
			if got := p.wait(); got.status != 128+int(signal) {
				t.Errorf("after %v, got %#v", signal, got)
			}
			retry := c.start(c.command(call...))
			_, err = retry.stdin.Write([]byte("half\nand half\n"))
			must(t, err)
			retry.stdin.Close()
			retry.wait().expect(t, cliResult{stdout: "half\nand half\n"})
		}
	})

	t.Run("a replay with a hole", func(t *testing.T) {
		c := c.in(t)
		call := []string{"-q", "exec", "dev", "--id", "big", "--", "head", "-c", "9M", "/dev/zero"}
		if got := c.ok(call...); len(got) != 9<<20 {
			t.Errorf("the first run printed %d bytes", len(got))
		}
		for _, args := range [][]string{call, {"-q", "attach", "dev", "big", "--json"}} {
			if got := c.run(args...); got.status != 125 || !strings.Contains(got.stderr, "no longer kept") || got.stdout == "" {
				t.Errorf("waxvm %q exited %d, and said %q", args, got.status, got.stderr)
			}
		}
	})

	t.Run("keys typed at a terminal's retry", func(t *testing.T) {
		c, call := c.in(t), []string{"exec", "dev", "-t", "--id", "typed", "sh", "-c", "echo ready; read a; echo got $a; read b; echo got $b"}
		p := c.startOnTerminal(call...)
		p.press("", "ready")
		p.press("first\r", "got first")
		p.press("\x1d", "waxvm attach")
		p.expectExit(130)
		p = c.startOnTerminal(call...)
		p.press("", "got first")
		p.press("the second\r", "got the second")
		p.expectExit(0)
	})

	t.Run("a shell that loses state", func(t *testing.T) {
		got := c.in(t).run("-q", "exec", "dev", "--shell", "main", "--", "cd /srv; exec true")
		got.expectFailure(t, 0, `the shell "main" is as it was`)
	})
}
