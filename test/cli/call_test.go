//go:build linux

package cli

import (
	"crypto/rand"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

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

	t.Run("a replay with a hole", func(t *testing.T) {
		c := c.For(t)
		call := []string{"-q", "exec", "dev", "--id", "big", "--", "head", "-c", "9M", "/dev/zero"}
		if got := c.OK(call...); len(got) != 9<<20 {
			t.Errorf("the first run printed %d bytes", len(got))
		}
		for _, args := range [][]string{call, {"-q", "attach", "dev", "big", "--json"}} {
			if got := c.Run(args...); got.Status != 125 || !strings.Contains(got.Stderr, "no longer kept") || got.Stdout == "" {
				t.Errorf("waxvm %q exited %d, and said %q", args, got.Status, got.Stderr)
			}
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
